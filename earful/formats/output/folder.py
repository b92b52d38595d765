"""Reading and writing the output's files. Each appears whole or not at all."""

import json
import os
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from earful.ahead import map_ahead
from earful.errors import SetupError
from earful.formats.output.lock import LOCK, locked
from earful.options import Task
from earful.stores import Stores, explained, is_uri

FORMAT_VERSION = 1
RECORD = "_earful.json"
"""Parquet readers pass over names that start with _ or a dot."""
_UNFINISHED = "_unfinished"
_READERS = 4


class Output:
    def __init__(self, location: str, stores: Stores) -> None:
        self.location, self._stores = location, stores
        self._check_lock: Callable[[], None] = lambda: None

    def record(self) -> dict[str, Any] | None:
        """What made the output, or None if there is no output here."""
        with explained(f"read {self.location}"):
            if not self._stores.is_file(location := f"{self.location}/{RECORD}"):
                return None
            with self._stores.open(location) as file:
                try:
                    record = dict(json.loads(file.read()))
                except (ValueError, TypeError):
                    raise SetupError(f"{location} is damaged.") from None
        if record.get("format_version") != FORMAT_VERSION:
            version = record.get("format_version")
            raise SetupError(f"{self.location} has format version {version}, which needs a later Earful.")
        return record

    def settings(self) -> dict[str, Any]:
        """The task, and the settings that shaped its rows."""
        return dict((self.record() or {})["settings"])

    def require(self, task: Task, purpose: str) -> None:
        if (made := self.settings()["task"]) != task:
            raise SetupError(f"{purpose} needs the output of --task {task}, and {self.location} is of --task {made}.")

    def is_finished(self) -> bool:
        """Whether the last job gave every one of its inputs a row."""
        return bool((self.record() or {}).get("finished"))

    def parts(self) -> list[str]:
        return [file for file in self._files() if file.endswith(".parquet")]

    def read(self, columns: list[str] | None = None) -> Iterator[tuple[str, pa.Table]]:
        """Each part, oldest first, with its location."""
        return map_ahead(lambda part: (part, self._read_part(part, columns)), self.parts(), _READERS)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder if need be, and be its only writer."""
        with ExitStack() as stack:
            with explained(f"write to {self.location}"):
                if self.record() is None and self._holds_anything():
                    raise SetupError(f"{self.location} holds other files. Give a new folder, or an earlier output.")
                if not is_uri(self.location):
                    os.makedirs(self.location, exist_ok=True)
                self._check_lock = stack.enter_context(locked(self.location, self._stores))
            yield

    def write_record(self, record: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION} | record, indent=2) + "\n"
        self._publish(f"{self.location}/{RECORD}", text.encode())

    def add(self, rows: pa.Table) -> None:
        name = f"part-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}.parquet"
        self._publish(f"{self.location}/{name}", _as_parquet(rows))

    def remove(self, part: str, ids: Collection[str]) -> None:
        rows = self._read_part(part, None)
        rows = rows.filter(pc.invert(pc.is_in(rows["id"], pa.array(list(ids), pa.string()))))
        # An empty part stays, so that a reader who has just listed it still finds it.
        self._publish(part, _as_parquet(rows))

    def _read_part(self, part: str, columns: list[str] | None) -> pa.Table:
        with explained(f"read {part}"), self._stores.open(part) as file:
            return pyarrow.parquet.ParquetFile(file).read(columns)

    def _files(self) -> list[str]:
        with explained(f"read {self.location}"):
            found = self._stores.listing(self.location, recursive=False)
        return sorted(file for file in found if not file.rpartition("/")[2].startswith(("_", ".")))

    def _holds_anything(self) -> bool:
        if not is_uri(self.location):
            names = os.listdir(self.location) if os.path.exists(self.location) else []
        else:
            names = [file[len(self.location) + 1 :] for file in self._stores.listing(self.location, recursive=True)]
        return any(name not in (LOCK, _UNFINISHED, "lost+found") and not name.startswith(".") for name in names)

    def _publish(self, location: str, contents: bytes | pa.Buffer) -> None:
        with explained(f"write {location}"):
            self._check_lock()
            system, path = self._stores.locate(location)
            # An object appears when its upload ends. Anything else is written aside and renamed.
            in_place = system.type_name in ("s3", "gcs")
            aside = path if in_place else f"{path.rpartition('/')[0]}/{_UNFINISHED}"
            with system.open_output_stream(aside) as file:
                file.write(contents)
            if not is_uri(location):  # Or a power cut could leave the name without the contents.
                with open(aside, "rb") as written:
                    os.fsync(written.fileno())
            if not in_place:
                system.move(aside, path)


def open_output(given: str) -> Output:
    """An output that must exist, for reading."""
    stores = Stores()
    output = Output(stores.add(given), stores)
    if output.record() is None:
        raise SetupError(f"{output.location} is not the output of `earful bulk`: it has no {RECORD}.")
    return output


def _as_parquet(rows: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(rows, sink, compression="zstd", row_group_size=20_000)
    return sink.getvalue()
