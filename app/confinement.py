"""What Serve has no setting for, in a private Ray where HAProxy alone should face the network.

Serve opens its gRPC and exporter ports on every interface, and each replica's HTTP port and its
fallback proxy on the public address. And after a kill it leaves HAProxy running, holding the port.
"""

import asyncio
import socket
from functools import partial
from typing import Any

from ray._common import tls_utils
from ray._private.utils import detect_fate_sharing_support, set_kill_on_parent_death_linux

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::ffff:127.0.0.1"}


def confine() -> None:
    """Ray runs this in each worker process before anything else."""
    bind, add_port = socket.socket.bind, tls_utils.add_port_to_grpc_server

    def bind_to_loopback(self: socket.socket, address: Any) -> None:
        bind(self, (_LOOPBACK[self.family], address[1]) if self.family in _LOOPBACK else address)

    def add_loopback_port(server: Any, address: str) -> Any:
        return add_port(server, f"127.0.0.1:{address.rpartition(':')[2]}")

    socket.socket.bind = bind_to_loopback  # type: ignore[method-assign, assignment]
    tls_utils.add_port_to_grpc_server = add_loopback_port
    if detect_fate_sharing_support():
        start = partial(asyncio.create_subprocess_exec, preexec_fn=set_kill_on_parent_death_linux)
        asyncio.create_subprocess_exec = start
