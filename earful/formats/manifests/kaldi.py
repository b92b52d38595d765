"""A Kaldi data folder."""

import os
import re
from collections.abc import Iterator

from earful.formats.manifests.columns import parse_time
from earful.formats.manifests.item import Audio, Context, Item, Stretch, locate, wrong
from earful.formats.manifests.lines import keyed_lines
from earful.stores import is_uri, join

_IN_ARCHIVE = re.compile(r"(.+\.ark):(\d+)")
_TO_THE_END = 2**62


def read_kaldi(script: str, context: Context) -> Iterator[Item]:
    """`script` is the folder's wav.scp."""
    folder = script.rpartition("/")[0]
    segments, text = join(folder, "segments"), join(folder, "text")
    references = _by_key(text, context) if context.stores.is_file(text) else {}
    root = context.root_for(script)
    recordings = {
        key: (line, _audio(written, root, script, line, context))
        for key, (line, written) in _by_key(script, context).items()
    }
    if not context.stores.is_file(segments):
        for key, (line, audio) in recordings.items():
            yield Item(key, audio, script, line, references.get(key, (0, None))[1], has_own_id=True)
        return
    for line, key, rest in keyed_lines(context.stores, segments):
        fields = rest.split()
        if len(fields) != 3:
            raise wrong(segments, line, "it should hold an id, a recording, a start and an end, and no channel.")
        if fields[0] not in recordings:
            raise wrong(segments, line, f"the recording {fields[0]} is not in wav.scp.")
        start = parse_time(fields[1], "the start", segments, line)
        end = None if fields[2] in ("-1", "-1.0", "-1.00") else parse_time(fields[2], "the end", segments, line)
        if end is not None and end <= start:
            raise wrong(segments, line, f"the segment ends at {end:g}, which is not after its start at {start:g}.")
        stretch, reference = Stretch(fields[0], start, end), references.get(key, (0, None))[1]
        yield Item(key, recordings[fields[0]][1], segments, line, reference, stretch=stretch, has_own_id=True)


def _by_key(location: str, context: Context) -> dict[str, tuple[int, str]]:
    found: dict[str, tuple[int, str]] = {}
    for line, key, rest in keyed_lines(context.stores, location):
        if key in found:
            raise wrong(location, line, f"the id {key} is on line {found[key][0]} too.")
        found[key] = line, rest
    return found


def _audio(written: str, root: str, script: str, line: int, context: Context) -> Audio:
    if not written:
        raise wrong(script, line, "it should hold an id and then a path.")
    if written.endswith("|"):
        if not context.options.allow_commands:
            raise wrong(
                script, line, f"this is a shell command: {written[:200]} If you trust it, pass --allow-commands."
            )
        return Audio(written[:-1].strip(), "command", name=os.getcwd() if is_uri(root) else root)
    if in_archive := _IN_ARCHIVE.fullmatch(written):
        return Audio(locate(root, in_archive[1]), "bytes", (int(in_archive[2]), _TO_THE_END))
    return Audio(locate(root, written))
