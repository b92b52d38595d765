"""A bulk job's inputs, from whatever the user has: a folder, a pattern, a manifest or shards."""

from collections.abc import Iterator
from itertools import chain

from earful.ahead import map_ahead
from earful.audio.decode import EXTENSIONS
from earful.errors import SetupError
from earful.formats.manifests.item import Audio, Context, Item, as_text
from earful.formats.manifests.kaldi import read_kaldi
from earful.formats.manifests.lines import keyed_lines
from earful.formats.manifests.listing import files_in, files_matching, is_audio, is_pattern
from earful.formats.manifests.parquet import read_parquet
from earful.formats.manifests.text import read_text
from earful.formats.manifests.webdataset import read_shard
from earful.options import ManifestOptions
from earful.stores import Stores, explained, is_uri, join

MAX_INPUTS = 10_000_000

_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_PARQUET = (".parquet", ".pq")
_REMOTE_READERS = 16


def read_inputs(location: str, options: ManifestOptions, stores: Stores) -> list[Item]:
    """Raises `SetupError`, with the line and the cause, for a wrong manifest or an id that occurs twice."""
    context = Context(options, stores, stores.add(options.audio_root) if options.audio_root else None)
    by_id: dict[str, Item] = {}
    with explained(f"read {location}"):
        for item in _items(location, context):
            if (first := by_id.setdefault(item.id, item)) is not item:
                advice = " --id-column names another column, and --id-column '#' numbers the rows." * bool(item.line)
                raise SetupError(f"{item.origin}: the id {item.id} is also that of {first.origin}.{advice}")
            if len(by_id) > MAX_INPUTS:
                raise SetupError(f"A job may have {MAX_INPUTS:,} inputs. Split {location}.")
    if not by_id:
        hint = "" if stores.is_file(location) else f", by the endings {' '.join(sorted(EXTENSIONS))}"
        raise SetupError(f"There are no recordings in {location}{hint}.")
    return list(by_id.values())


def _items(location: str, context: Context) -> Iterator[Item]:
    stores = context.stores
    if stores.is_folder(location):
        if stores.is_file(script := join(location, "wav.scp")):
            return read_kaldi(script, context)
        folder, files = location, files_in(location, stores)
        manifests = [file for file in files if file.lower().endswith(_ARCHIVES + _PARQUET)]
    elif is_pattern(location) and not stores.is_file(location):
        folder, files = files_matching(location, stores)
        manifests = files
    elif is_audio(location) and not stores.is_file(location):
        raise SetupError(f"There is no file {location}.")
    else:
        folder, files = location.rpartition("/")[0], [location]
        manifests = files
    recordings = list(filter(is_audio, files))
    return _recordings(folder, recordings, context) if recordings else _manifests(manifests, context)


def _recordings(folder: str, files: list[str], context: Context) -> Iterator[Item]:
    """LibriSpeech keeps the references of 84-121123-0000.flac in 84-121123.trans.txt beside it."""
    chapters = sorted({file.rpartition("-")[0] + ".trans.txt" for file in files if file.count("-") >= 2})
    references = {
        f"{chapter.rpartition('/')[0]}/{key}": text
        for chapter, stamp in zip(chapters, context.stores.stamps(chapters), strict=True)
        if stamp
        for _, key, text in keyed_lines(context.stores, chapter)
    }
    for file in files:
        name = as_text(file[len(folder) :].lstrip("/"))
        yield Item(name, Audio(file), folder, 0, references.get(file.rpartition(".")[0]))


def _manifests(manifests: list[str], context: Context) -> Iterator[Item]:
    if len(manifests) < 2 or not is_uri(manifests[0]):
        return chain.from_iterable(_manifest(manifest, context) for manifest in manifests)
    return chain.from_iterable(
        map_ahead(lambda manifest: list(_manifest(manifest, context)), manifests, _REMOTE_READERS)
    )


def _manifest(manifest: str, context: Context) -> Iterator[Item]:
    name = manifest.lower()
    if name.endswith((".xlsx", ".xls", ".ods", ".zip")):
        raise SetupError(f"Cannot read {manifest}: save a spreadsheet as CSV, and unpack a zip file.")
    if name.endswith(_PARQUET):
        yield from read_parquet(manifest, context)
    elif name.endswith(_ARCHIVES):
        yield from read_shard(manifest, context)
    elif name.endswith(".scp"):
        yield from read_kaldi(manifest, context)
    else:
        yield from read_text(manifest, context)
