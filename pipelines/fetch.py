"""From where a manifest says that a recording is, to something the decoder can read."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from earful.ahead import map_ahead
from earful.audio.excerpt import open_excerpt
from earful.audio.sources import Source, Upload
from earful.errors import AudioError
from earful.formats.manifests.item import Audio
from earful.stores import Stores, cause_of, is_uri

_SMALL_BYTES = 8 << 20
_REMOTE_READERS = 16
_COMMAND_SECONDS = 240

Fetched = Source | AudioError


def fetch(recordings: Sequence[Audio], stores: Stores) -> Iterator[Fetched]:
    """One for each, in order. A store takes longer to answer than a clip takes to decode, so it is asked ahead."""
    for (cells, remote), run in groupby(recordings, lambda audio: (_row_group(audio), _is_remote(audio))):
        some, one = list(run), partial(_or_error, partial(_source, stores=stores))
        if cells:
            yield from _cells(some, stores)
        else:
            yield from map_ahead(one, some, _REMOTE_READERS) if remote else map(one, some)


def _is_remote(audio: Audio) -> bool:
    return audio.kind != "command" and is_uri(audio.location)


def _row_group(audio: Audio) -> tuple[str, int] | None:
    return (audio.location, audio.place[0]) if audio.kind == "cell" else None


def _or_error(get: Callable[[Audio], Source], audio: Audio) -> Fetched:
    try:
        return get(audio)
    except AudioError as error:
        return error
    except (OSError, pa.ArrowException) as error:
        return AudioError(f"cannot be opened: {cause_of(error)}")


def _source(audio: Audio, stores: Stores) -> Source:
    if audio.kind == "command":
        return _output_of(audio)
    if audio.kind == "file" and not is_uri(audio.location):
        return audio.location
    file, name = stores.open(audio.location), audio.name or audio.location
    start, size = audio.place or (0, file.size())
    size = max(min(size, file.size() - start), 0)
    if size > _SMALL_BYTES:
        return Upload(name, partial(open_excerpt, file.read_at, start, size, 1 << (21 if _is_remote(audio) else 16)))
    with file:
        return Upload(name, file.read_at(size, start))


def _output_of(command: Audio) -> Source:
    """Through a file, since a command may print hours of audio. It is deleted when the last reader lets go."""
    with tempfile.NamedTemporaryFile() as printed:
        try:
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command.location],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.PIPE,
                cwd=command.name,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise AudioError(f"its command did not end within {_COMMAND_SECONDS} s") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
            raise AudioError(f"its command failed with status {done.returncode}: {said}".removesuffix(": "))
        file = pa.OSFile(printed.name)
    return Upload("", partial(open_excerpt, file.read_at, 0, file.size()))


def _cells(cells: list[Audio], stores: Stores) -> Iterator[Fetched]:
    """Of one row group, in the order of its rows."""
    location, _, (group, _), column = cells[0]

    def scalars() -> Iterator[Any]:
        with stores.open(location) as source:
            file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 22, pre_buffer=False)
            for batch in file.iter_batches(16, [group], [column], use_threads=False):
                yield from batch[column]

    rows, read = scalars(), 0

    def take(cell: Audio) -> Source:
        nonlocal read
        found, read = next(islice(rows, cell.place[1] - read, None), None), cell.place[1] + 1
        if found is None:
            raise AudioError("its row cannot be read")
        return _cell_source(found)

    return (_or_error(take, cell) for cell in cells)


def _cell_source(cell: Any) -> Source:
    fields = dict(cell.items()) if cell.is_valid and pa.types.is_struct(cell.type) else {"bytes": cell}
    if "bytes" in fields and fields["bytes"].is_valid:
        return Upload(str(fields["path"].as_py() or "") if "path" in fields else "", fields["bytes"].as_py())
    if all(name in fields and fields[name].is_valid for name in ("array", "sampling_rate")):
        return np.asarray(fields["array"].values), int(fields["sampling_rate"].as_py())
    raise AudioError("its row holds no audio")
