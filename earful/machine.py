"""What this process may use of its machine."""

import ctypes
import os
import platform
import random
import socket
from contextlib import suppress

from earful.errors import SetupError

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_port() -> int:
    """One that stays free for a while: the system and Ray hand out only higher and lower ones."""
    for port in random.SystemRandom().sample(range(20_000, 30_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise SetupError("No port can be opened on 127.0.0.1.")


def keep_freed_memory() -> None:
    """Have glibc keep up to 64 MB of freed memory per thread.

    By default it hands activations and decoded audio back to the system, and faults them in again
    for the next layer or file.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)
