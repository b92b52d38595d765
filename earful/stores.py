"""Paths and URIs, and the file systems behind them."""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.fs

from earful.errors import SetupError

_URI = re.compile(r"([a-zA-Z][\w+.-]*://)([^/@]*@)?([^/?]*)(.*?)(\?\w+=.*)?", re.DOTALL)
_WORTH_LISTING = 50
_THREADS = 32
_TRIAL, _RUN = 16, 4096


class Stamp(NamedTuple):
    """What tells that a file has changed."""

    size: int
    modified: int


def is_uri(location: str) -> bool:
    return "://" in location


def join(folder: str, name: str) -> str:
    """A name that is absolute, or a URI, stands by itself."""
    if is_uri(name):
        return name.removeprefix("file://")
    if name.startswith("/") or not is_uri(folder):
        return os.path.normpath(os.path.join(folder, name))
    scheme, _, path = folder.partition("://")
    return f"{scheme}://{os.path.normpath(f'{path}/{name}')}"


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a file system's error into one line, such as "Cannot read x: permission denied"."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise SetupError(f"Cannot {action}: {cause_of(error)}.") from None


def cause_of(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else str(error).partition("\n")[0].rstrip(".")


class Stores:
    """A location is an absolute path or a plain URI. A URI's password and options stay in here, out of all output."""

    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}

    def add(self, given: str) -> str:
        """The location of a path or URI that the user gave."""
        parts = _URI.fullmatch(given)
        if not parts or parts[1] == "file://":
            return os.path.abspath(os.path.expanduser(given.removeprefix("file://")))
        scheme, secret, host, path, options = parts.groups("")
        if secret or options:
            self._addresses[scheme + host] = scheme + secret + host + options
        return scheme + host + path.rstrip("/")

    def locate(self, location: str) -> tuple[pyarrow.fs.FileSystem, str]:
        if not is_uri(location):
            return _LOCAL, location
        scheme, _, rest = location.partition("://")
        host, _, path = rest.partition("/")
        root = f"{scheme}://{host}"
        try:
            system, base = _connect(self._addresses.get(root, root))
        except pa.ArrowException as error:  # Its message may quote the whole address.
            raise OSError(cause_of(error).replace(self._addresses.get(root, root), root)) from None
        return system, f"{base.rstrip('/')}/{path}".rstrip("/")

    def open(self, location: str) -> pa.NativeFile:
        if not is_uri(location):
            return pa.OSFile(os.fsencode(location))
        system, path = self.locate(location)
        return system.open_input_file(path)

    def kind(self, location: str) -> pyarrow.fs.FileType:
        system, path = self.locate(location)
        return system.get_file_info(path).type

    def is_folder(self, location: str) -> bool:
        return (
            bool(self.kind(location) == pyarrow.fs.FileType.Directory) if is_uri(location) else os.path.isdir(location)
        )

    def is_file(self, location: str) -> bool:
        return self._stamp(location) is not None

    def listing(self, folder: str, recursive: bool) -> dict[str, Stamp]:
        """The files of a folder that need not exist, by location."""
        system, path = self.locate(folder)
        found = system.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return {folder + info.path[len(path) :]: _stamp_of(info) for info in found if info.is_file}

    def stamps(self, locations: Sequence[str]) -> list[Stamp | None]:
        """None for what is not a file. A store is asked once for each folder that holds many of them."""
        remote: dict[str, list[str]] = defaultdict(list)
        for location in filter(is_uri, locations):
            remote[location.rpartition("/")[0]].append(location)
        listed: dict[str, Stamp | None] = {}

        def list_folder(folder: str) -> None:
            found = self.listing(folder, recursive=False)
            listed.update((location, found.get(location)) for location in remote[folder])

        def look_up(some: Sequence[str]) -> list[Stamp | None]:
            return [listed[location] if location in listed else self._stamp(location) for location in some]

        found: list[Stamp | None] = []
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(list_folder, [folder for folder, files in remote.items() if len(files) >= _WORTH_LISTING]))
            for at in range(0, len(locations), _RUN):
                # Threads hide a network's delay, but on a local disk they mostly wait for each other.
                started, worked = time.perf_counter(), time.thread_time()
                found += look_up(locations[at : at + _TRIAL])
                waits = time.perf_counter() - started > 3 * (time.thread_time() - worked)
                rest = locations[at + _TRIAL : at + _RUN]
                shares = [rest[first : first + _TRIAL] for first in range(0, len(rest), _TRIAL)]
                found += chain.from_iterable(pool.map(look_up, shares)) if waits else look_up(rest)
        return found

    def _stamp(self, location: str) -> Stamp | None:
        if is_uri(location):
            system, path = self.locate(location)
            return _stamp_of(info) if (info := system.get_file_info(path)).is_file else None
        try:
            status = os.stat(location)
        except (OSError, ValueError):
            return None
        return Stamp(status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


_LOCAL = pyarrow.fs.LocalFileSystem()


@cache
def _connect(address: str) -> tuple[pyarrow.fs.FileSystem, str]:
    system, base = pyarrow.fs.FileSystem.from_uri(address)
    return system, base


def _stamp_of(info: pyarrow.fs.FileInfo) -> Stamp:
    """In whole seconds: a store's listing may be more exact than its answer about one file."""
    return Stamp(info.size, (info.mtime_ns or 0) // 10**9)
