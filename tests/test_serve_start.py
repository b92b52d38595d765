"""Starting the server: from the ready config files, on several GPUs, and when it cannot."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from app import modes
from benchmarks import simulated
from earful.audio.samples import EXAMPLE_CLIP
from earful.machine import free_port
from earful.options import ServeOptions
from tests.support.processes import earful, keep_ray_private, sandbox
from tests.support.servers import serving, wait_until

CONFIGS = Path(__file__).parents[1] / "configs"


def config(name):
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())


@pytest.mark.parametrize("name", ["cpu", "gpu", "autoscaling"])
def test_a_ready_config_meets_rays_schema_and_earfuls(name):
    parsed = ServeDeploySchema.model_validate(config(name))
    assert ServeOptions.parse(parsed.applications[0].args).device == ("cpu" if name == "cpu" else "cuda")
    assert parsed.http_options.host == ("0.0.0.0" if name == "autoscaling" else "127.0.0.1")
    assert parsed.controller_options.runtime_env["env_vars"].items() >= modes.HAPROXY.items()


def test_the_cpu_config_runs(tiny_model, tiny_engine):
    settings, port = config("cpu"), free_port()
    settings["http_options"]["port"] = port
    settings["applications"][0]["args"] |= {"model": str(tiny_model), "precision": "fp32"}

    def prepare(box):
        keep_ray_private(box)
        (box.home / "cpu.yaml").write_text(yaml.safe_dump(settings))

    with serving("serve", "run", "cpu.yaml", port=port, prepare=prepare, stop=None) as server:
        assert server.post(EXAMPLE_CLIP.read_bytes()).json()["text"] == tiny_engine.transcribe(EXAMPLE_CLIP).text != ""
        assert ("127.0.0.1", port) in server.listening()
        # With a config file it is Ray that stops, and its agents may stay for minutes.
        assert (server.box.addresses_contacted() or set()) <= {"127.0.0.1", "::1"}


def test_every_gpu_gets_a_replica_and_a_kill_leaves_the_port_free(tiny_model):
    def prepare(box):
        (box.home / "tiny").symlink_to(tiny_model)
        (box.home / "app.py").write_text("raise SystemExit('the user has an app of their own')")

    flags = ["--model", "tiny", "--port", "{port}", "--ingress-replicas", 2]
    env = simulated.environment(speed=300, gpus=2)
    with serving("earful", "serve", *flags, env=env, prepare=prepare, stop=None) as server:
        wait_until(lambda: "Listening" in server.log)
        assert (len(server.replicas("Model")), len(server.replicas("Ingress"))) == (2, 2)
        with ThreadPoolExecutor(16) as pool:
            assert len({answer.text for answer in pool.map(server.post, [EXAMPLE_CLIP.read_bytes()] * 64)}) == 1
        for name in ("earful_batch_fill_count", "earful_audio_seconds_total"):
            counts = [line.split()[-1] for line in server.get("/metrics").text.splitlines() if line.startswith(name)]
            assert len(counts) == 2 and all(map(float, counts))
        server.signal(signal.SIGKILL)
        wait_until(lambda: "haproxy" not in {process.name() for process in server.box.processes()}, 60)


def test_what_cannot_start_exits_with_its_cause(tiny_model):
    with sandbox() as box, socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in [
            (["--port", taken.getsockname()[1]], "Cannot listen on 127.0.0.1"),
            (["--host", "0.0.0.0"], "Set EARFUL_API_KEY"),
            (["--model", box.home], "Cannot use the model"),
            (["--device=cpu", "--precision=fp8"], "cannot run precision fp8"),
        ]:
            done = earful("serve", "--model", tiny_model, "--port", free_port(), *flags, env=box.env)
            assert done.returncode == 2 and cause in done.stderr.splitlines()[-1], done.stderr
        box.assert_left_no_trace()
