"""Starting and stopping the server."""

import atexit
import logging
import signal
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import ray
from ray import serve
from ray.dashboard.modules.dashboard_sdk import parse_runtime_env_args
from ray.serve.context import _get_global_client

from app import modes
from app.access import Access
from app.deployments import DRAIN_SECONDS, bind
from app.offer import Offer, first_choices
from earful import ray_cluster
from earful.command_line import WRONG_CALL, say
from earful.errors import SetupError
from earful.options import ServeOptions

_APPLICATION = "earful"
_EVERY_INTERFACE = ("0.0.0.0", "::")


class _Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def deploy(settings: dict[str, Any]) -> serve.Application:
    """The builder. `serve run` calls it before it starts Ray, so it can start Ray on Earful's terms."""
    call = click.get_current_context(silent=True)
    if call is None or "config_or_import_path" not in call.params:  # from a config file, or from Python
        return _start(ServeOptions.parse(settings))
    flags = call.params
    try:
        application = _start(
            ServeOptions.parse(settings),
            flags["address"],
            parse_runtime_env_args(flags["runtime_env"], flags["runtime_env_json"], flags["working_dir"]),
            _metrics_export_port=flags["metrics_export_port"],
        )
    except SetupError as error:
        say(str(error))
        raise SystemExit(WRONG_CALL) from None
    _drain_on_signals(flags["name"])
    return application


def run(options: ServeOptions) -> None:
    """Serve until SIGINT or SIGTERM."""
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
    try:
        with suppress(KeyboardInterrupt), ray_cluster.actor_setup_errors():
            application = _start(options, log_to_driver=False)
            _drain_on_signals(_APPLICATION)
            _deploy(application)
            say(f"Listening on http://{_address()}")
            while True:
                time.sleep(60)
    finally:
        if ray.is_initialized():
            serve.delete(_APPLICATION)  # Not serve.shutdown(), which on a shared cluster ends everyone's applications.
            ray.shutdown()


def _deploy(application: serve.Application) -> None:
    try:
        serve.run(application, name=_APPLICATION)
    except RuntimeError as error:  # It names the deployment that failed, and only the status has the cause.
        deployments = serve.status().applications[_APPLICATION].deployments.values()
        raise RuntimeError("\n".join([str(error), *(each.message for each in deployments)])) from None


def _start(
    options: ServeOptions, address: str | None = None, runtime_env: dict[str, Any] | None = None, **settings: Any
) -> serve.Application:
    private = not ray_cluster.has_cluster(address)
    if private:  # What can be refused is refused before a model is downloaded or Ray started.
        Access.from_environment(options, options.host)
        _check_address(options)
    options = ray_cluster.for_workers(options)
    Offer(options)  # It fetches and checks the models.
    for choice in first_choices(options):
        choice.open().check_loading(choice.options_of(options))
    if private and modes.has_haproxy():
        runtime_env = {"worker_process_setup_hook": "app.confinement.confine"} | (runtime_env or {})
    ray_cluster.connect(not private, address, namespace="serve", runtime_env=runtime_env, **settings)
    if _get_global_client(raise_if_no_controller_running=False) is None:
        try:
            _start_serve(options, private)
        except ray.exceptions.RayError as error:
            raise SetupError(f"Serve cannot start: {str(error).strip().splitlines()[-1]}") from None
    # Whoever started Serve chose the address: a config file, or an earlier application on the cluster.
    listening = _address()
    for name in sorted(options.model_fields_set & {"host", "port"}):
        if getattr(options, name) not in (getattr(listening, name), ServeOptions.model_fields[name].default):
            raise SetupError(
                f"{name}={getattr(options, name)}, but Serve already listens on {listening}. "
                "A config file sets the address in http_options."
            )
    return bind(options, Access.from_environment(options, listening.host), can_grow=not private)


def _start_serve(options: ServeOptions, private: bool) -> None:
    # HAProxy finds this node's replicas at 127.0.0.1 and other nodes' at their addresses.
    alone = options.host == "127.0.0.1" and len(ray.nodes()) == 1 and not options.gpus
    haproxy = modes.has_haproxy() and (private or alone or options.host == _EVERY_INTERFACE[0])
    variables = modes.environment(haproxy, _private_folder() if private else None)
    serve.start(
        proxy_location="EveryNode" if options.host in _EVERY_INTERFACE else "HeadOnly",
        http_options={"host": options.host, "port": options.port},
        controller_options={"runtime_env": {"env_vars": variables}},
    )


def _address() -> _Address:
    client = _get_global_client()
    assert client
    return _Address(client.http_config.host or "0.0.0.0", client.http_config.port)


def _private_folder() -> Path:
    """Not in Ray's own folder, whose name is too long for the Unix sockets that go in it."""
    folder = tempfile.TemporaryDirectory(prefix="earful", dir="/tmp")
    atexit.register(folder.cleanup)
    return Path(folder.name)


def _check_address(options: ServeOptions) -> None:
    """Serve itself would retry a busy port for minutes, or share it with another HAProxy."""
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        socket.create_server((options.host, options.port), family=family).close()
    except OSError as error:
        raise SetupError(f"Cannot listen on {options.host}:{options.port}: {error.strerror}") from None


def _drain_on_signals(application: str) -> None:
    """Serve's own shutdown may stop the model while a long recording still needs it. A second signal stops at once."""

    def handle_all(handler: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)

    def drain(*_: object) -> None:
        handle_all(signal.SIG_DFL)
        status = serve.status().applications.get(application)
        ingress = status and status.deployments.get("Ingress")
        if ingress and "RUNNING" in ingress.replica_states:
            say("Finishing the accepted requests.")
            with suppress(TimeoutError):
                handle = serve.get_deployment_handle("Ingress", application)
                handle.broadcast("drain").results(timeout_s=DRAIN_SECONDS, return_exceptions=True)
        raise KeyboardInterrupt

    handle_all(drain)
