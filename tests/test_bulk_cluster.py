"""Bulk jobs on a local cluster of several nodes with simulated GPUs, and what kills do to them.

EARFUL_TEST_KILLS sets how many seeded moments are tried.
"""

import json
import os
import shutil
import subprocess
import time
from random import Random

import pytest

from benchmarks import simulated
from earful.machine import free_port
from tests.support.outputs import rows_of
from tests.support.processes import keep_ray_private, sandbox
from tests.support.servers import wait_until
from tests.support.speech import SPEECH, encoded

CLIPS = 400
VICTIMS = ["driver", "node", "actor"]
# `ray start` joins no cluster that keeps to loopback, so this does what Ray's own test clusters do.
START_NODE = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams

settings = RayParams(gcs_address=sys.argv[1], num_cpus=0, num_gpus=1, object_store_memory=300_000_000,
                     dashboard_agent_listen_port=0)
Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)
"""


class Cluster:
    """A head with two cores and no GPU."""

    def __init__(self, box):
        self.box, self.dashboard, self.address = box, free_port(), f"127.0.0.1:{free_port()}"
        keep_ray_private(box)
        box.env |= simulated.environment(speed=350)
        self.run("ray", "get-auth-token", "--generate")
        ports = {"dashboard": self.dashboard, "ray-client-server": free_port(), "dashboard-agent-listen": free_port()}
        flags = [f"--{name}-port={port}" for name, port in ports.items()] + [f"--port={self.address.split(':')[1]}"]
        self.run("ray", "start", "--head", "--num-cpus=2", "--num-gpus=0", "--object-store-memory=500000000", *flags)
        box.env["RAY_ADDRESS"] = self.address

    def launch(self, *command):
        # To a file: the cluster's processes would keep a pipe open.
        log = self.box.home / f"log-{time.time_ns()}"
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)), env=self.box.env, cwd=self.box.home, stdout=file, stderr=file
            )
        process.log = log.read_text
        return process

    def run(self, *command, status=0):
        process = self.launch(*command)
        assert process.wait(300) == status, process.log()
        return process.log()

    def add_gpu_node(self, prefix=()):
        self.run(*prefix, "python", "-c", START_NODE, self.address)

    def gpu_nodes(self):
        raylets = [each for each in self.box.processes() if each.name() == "raylet"]
        return [each for each in raylets if ",GPU,1" in " ".join(each.cmdline())]

    def actors(self):
        return [each for each in self.box.processes() if each.name().startswith("ray::MapWorker")]


@pytest.fixture(scope="module")
def cluster():
    with sandbox() as box:
        yield Cluster(box)


def make_manifest(folder, count):
    """Each clip's length tells which it is. One input lasts for many rows."""
    for number in range(10):
        (folder / f"{number}.wav").write_bytes(encoded(SPEECH[: 160_000 + 1600 * number]))
    (folder / "long.wav").write_bytes(encoded(SPEECH[:10_000].repeat(60), 1000))
    rows = [{"id": str(number), "path": f"{number % 10}.wav"} for number in range(count)] + [
        {"id": "long", "path": "long.wav"}
    ]
    (folder / "manifest").write_text("\n".join(map(json.dumps, rows)))
    return {str(number): 10 + number % 10 / 10 for number in range(count)} | {"long": 600}


def durations(output):
    return {name: row["duration"] for name, row in rows_of(output).items()}


def test_ray_job_submit_waits_for_the_gpus_it_asks_for(cluster, tmp_path, tiny_model):
    expected = make_manifest(tmp_path, 20)
    submit = ["ray", "job", "submit", f"--address=http://127.0.0.1:{cluster.dashboard}", "--"]
    arguments = [tmp_path / "manifest", tmp_path / "out", "--model", tiny_model, "--gpus=1:2"]
    job = cluster.launch(*submit, "python", "-m", "pipelines.bulk", *arguments)
    wait_until(lambda: "Waiting for GPUs" in job.log() or job.poll() is not None)
    assert job.poll() is None, job.log()
    cluster.add_gpu_node()
    assert job.wait(200) == 0, job.log()
    assert durations(tmp_path / "out") == expected


@pytest.mark.parametrize("seed", range(int(os.environ.get("EARFUL_TEST_KILLS", 2))))
def test_after_a_kill_each_id_is_there_exactly_once(cluster, tmp_path, tiny_model, seed):
    random, victim, output = Random(seed), VICTIMS[seed % 3], tmp_path / "out"
    while len(cluster.gpu_nodes()) < 2:
        cluster.add_gpu_node()
    expected = make_manifest(tmp_path, CLIPS)
    command = ["earful", "bulk", tmp_path / "manifest", output, "--model", tiny_model, "--gpus=1:2"]
    if seed % 2 == 0:  # The first run fails them all, so that the kill comes while rows are being replaced.
        cluster.run(*command, "--max-hours=0.001", status=1)
        command.append("--retry-failed")
    before = set(output.glob("part-*"))
    job = cluster.launch(*command)
    # The first three strike once rows are being written, and the others at any time.
    wait_until(lambda: set(output.glob("part-*")) - before if seed < 3 else cluster.actors())
    time.sleep(random.uniform(0, 1 if seed < 3 else 6))
    assert job.poll() is None, job.log()
    actor = random.choice(wait_until(cluster.actors))
    {"driver": job, "actor": actor, "node": actor.parent()}[victim].kill()
    if victim == "driver":
        job.wait()
        assert len(rows_of(output)) <= len(expected)
        job = cluster.launch(*command)
    assert job.wait(280) == 0, job.log()
    assert durations(output) == expected


def test_a_path_that_a_node_lacks_is_refused(cluster, tmp_path, tiny_model):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a node with other files needs a mount namespace")
    make_manifest(tmp_path, 5)
    cluster.add_gpu_node(["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {tmp_path} && exec "$@"', "-"])
    said = cluster.run("earful", "bulk", tmp_path / "manifest", tmp_path / "out", "--model", tiny_model, status=2)
    assert f"does not have {tmp_path}/" in said
