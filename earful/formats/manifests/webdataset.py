"""A WebDataset shard: a tar file in which the members of one sample share a name up to its first dot."""

import json
import tarfile
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

from earful.audio.excerpt import open_excerpt
from earful.errors import SetupError
from earful.formats.manifests.columns import find_column
from earful.formats.manifests.item import Audio, Context, Item, as_text
from earful.formats.manifests.listing import is_audio
from earful.stores import explained, is_uri

_LONGEST_TEXT = 1 << 24


def read_shard(shard: str, context: Context) -> Iterator[Item]:
    """Only headers and references are read here."""
    with explained(f"read {shard}"), context.stores.open(shard) as source:
        file = open_excerpt(source.read_at, 0, source.size(), 1 << (22 if is_uri(shard) else 13))
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                members = (member for member in archive if member.isfile())
                for key, sample in groupby(members, _key):
                    yield from _items(as_text(key), list(sample), file, shard, context)
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE).strip(b"\0"):  # tarfile takes a damaged header for the end
                    raise tarfile.ReadError(f"a damaged header at byte {archive.offset}")
        except tarfile.TarError as error:
            raise SetupError(f"Cannot read {shard}: {error}. It should be a whole tar file, not compressed.") from None


def _key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.removeprefix("./").rpartition("/")
    return folder + slash + name.partition(".")[0]


def _items(key: str, sample: list[tarfile.TarInfo], file: BinaryIO, shard: str, context: Context) -> Iterator[Item]:
    recordings = [member for member in sample if is_audio(member.name)]
    reference = _reference(sample, file, shard, context) if recordings else None
    for member in recordings:
        audio = Audio(shard, "bytes", (member.offset_data, member.size), member.name)
        yield Item(key if len(recordings) == 1 else as_text(member.name), audio, shard, 0, reference)


def _reference(sample: list[tarfile.TarInfo], file: BinaryIO, shard: str, context: Context) -> str | None:
    by_ending = {member.name.rpartition(".")[2].lower(): member for member in sample if member.size < _LONGEST_TEXT}
    chosen = find_column("text", by_ending, context.options)
    member = by_ending.get(chosen or "") or by_ending.get("txt") or by_ending.get("json")
    if member is None:
        return None
    file.seek(member.offset_data)
    try:
        text = file.read(member.size).decode("utf-8-sig")
        if member is not by_ending.get("json"):
            return text.strip()
        about = json.loads(text)
    except ValueError as error:
        raise SetupError(f"{shard}, member {as_text(member.name)}: {error}.") from None
    name = isinstance(about, dict) and find_column("text", about, context.options)
    return str(about[name]) if name and about[name] is not None else None
