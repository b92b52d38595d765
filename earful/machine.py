"""What this process may use of its machine."""

import ctypes
import os
import platform
import random
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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


def return_freed_memory() -> None:
    """Large temporaries leave holes between the weights, which glibc would otherwise keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "earful"
    return Path(os.environ.get("EARFUL_CACHE") or default)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Where to write a file that is then moved into place, so that no other process sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        os.replace(Path(scratch, path.name), path)
