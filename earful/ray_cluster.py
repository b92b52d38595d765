"""Joining the user's Ray cluster, or starting a private one; and placing the model actor on it."""

import atexit
import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from subprocess import Popen
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import ray
from ray._private import ray_constants, services
from ray._private.node import Node

from earful.errors import SetupError
from earful.models.catalog import from_anywhere
from earful.options import ClusterOptions

Options = TypeVar("Options", bound=ClusterOptions)


class Placement(NamedTuple):
    """The model actors."""

    fewest: int
    most: int
    on_gpu: bool

    @property
    def resources(self) -> dict[str, Any]:
        """An actor reserves no cores, or on a small machine it would leave none for decoding, for ever."""
        return {"num_cpus": 0, "num_gpus": int(self.on_gpu)}


def has_cluster(address: str | None = None) -> bool:
    """Whether there is a cluster of the user's to join. Ray itself waits many minutes for one that is gone."""
    if ray.is_initialized():
        return True
    named = address or os.environ.get("RAY_ADDRESS")
    found = services.get_ray_address_from_environment(address, None) if named in (None, "", "auto") else named  # type: ignore[arg-type]
    if (found or "local") == "local":
        if named == "auto":
            raise SetupError("Cannot reach the Ray cluster: the address is auto, and none is running here.")
        return False
    host, _, port = str(found).rpartition(":")
    try:
        if "://" not in host and port.isdecimal():
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        if named:
            raise SetupError(f"Cannot reach the Ray cluster at {found}: {error.strerror or error}.") from None
        return False  # A cluster that was killed has left its address behind.
    return True


def silence() -> None:
    """Keep Ray's own messages off the terminal, for a command that reports on itself. Call it before `connect`."""
    # Ray's C++ writes to the descriptor, and to its own log files too.
    sys.stderr = open(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")  # noqa: SIM115
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    ray._private.worker._worker_logs_enabled = False


def is_retry() -> bool:
    """In a task: whether Ray has run it before."""
    worker: Any = ray._private.worker.global_worker
    return bool(worker.core_worker.get_current_task_attempt_number())


def connect(joins: bool, address: str | None = None, **settings: Any) -> None:
    """Join the cluster that `has_cluster` found, or else start a Ray that stays on this machine.

    Ray has no public switch for some of this, which is why its version is pinned.
    """
    if ray.is_initialized():
        return
    settings = {"logging_level": logging.ERROR} | settings
    # Ray puts the working folder first on its workers' path, where a user's own app.py would hide Earful's.
    imports_from_here = any(os.path.abspath(folder) == os.getcwd() for folder in sys.path)
    with patch("os.path.curdir", "." if imports_from_here else os.devnull):
        if not joins:
            _start_private(settings)
            return
        try:
            ray.init(address, **settings)
        except ConnectionError as error:
            raise SetupError(f"Cannot reach the Ray cluster: {error}") from None


def _start_private(settings: dict[str, Any]) -> None:
    # Ray's workers give way to every other program by default, and starve beside a busy one.
    os.environ.setdefault("RAY_worker_niceness", "0")
    os.environ.setdefault("RAY_enable_metrics_collection", "0")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Single-machine mode: ports open on loopback, and no public address is used to find our own.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Under `uv run`, Ray would copy the working folder and build a second environment in the copy.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    # Even with no dashboard and no usage reports, the dashboard's process asks three clouds'
    # metadata addresses where it is running. It has no other job then, so it is not started.
    # A signal to the whole process group would end Ray under the work that is being finished. On Linux
    # its processes end with this one anyway.
    apart = partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
    with patch.object(Node, "start_api_server"), patch.object(services, "ConsolePopen", apart):
        ray.init("local", include_dashboard=False, **settings)
    node: Any = ray._private.worker._global_node
    raylet, store = (node.all_processes[name][0].process for name in ("raylet", "gcs_server"))
    threading.Thread(target=_end_with_ray, args=[raylet, store], daemon=True).start()
    if sys.platform == "linux":
        atexit.register(_end_agents, raylet.pid)


def _end_agents(group: int) -> None:
    """A raylet that is slow to stop is killed, and its agents then spend minutes trying to report that."""
    ray.shutdown()
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _end_with_ray(*processes: "Popen[bytes]") -> None:
    """Calls to a Ray that has died hang, where an exit lets a supervisor start again."""
    while all(process.poll() is None for process in processes):
        time.sleep(1)
    if ray.is_initialized():
        print("earful: Ray's own processes have ended.", file=sys.stderr, flush=True)
        os._exit(1)


def for_workers(options: Options) -> Options:
    """Check the device before any Ray starts, and name the models so that a process in any folder finds them."""
    if ":" in options.device:
        raise SetupError(f"device={options.device}: Ray assigns the GPUs. Choose among them with CUDA_VISIBLE_DEVICES.")
    if options.gpus and options.device == "cpu":
        raise SetupError(f"gpus={options.gpus} and device=cpu contradict each other.")
    return options.with_files_named(from_anywhere)


def place_model(options: ClusterOptions, can_grow: bool) -> Placement:
    """An actor on each GPU, or else one on the CPU. A cluster that `can_grow` may be asked for GPUs that it lacks."""
    present = 0 if options.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    if not options.gpus and not present and options.device != "cuda":
        return Placement(1, 1, on_gpu=False)
    counts = [int(count) for count in (options.gpus or str(present or 1)).split(":")]
    if counts[0] > present and not can_grow:
        setting = f"gpus={options.gpus}" if options.gpus else "device=cuda"
        raise SetupError(f"{setting}, but this machine has {present or 'no'} GPU{'s' * (present > 1)} for Ray.")
    return Placement(counts[0], counts[-1] if can_grow else min(counts[-1], present), on_gpu=True)


def setup_error_in(error: Exception) -> SetupError | None:
    """An actor's or a task's, which Ray may pass on only as text in a traceback."""
    if message := re.search(r"errors\.SetupError: (.+)", str(error)):
        return SetupError(message[1])
    return error if isinstance(error, SetupError) else None


@contextmanager
def actor_setup_errors() -> Iterator[None]:
    """Raise an actor's `SetupError` as itself."""
    try:
        yield
    except Exception as error:
        if cause := setup_error_in(error):
            raise cause from None
        raise
