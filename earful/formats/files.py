"""Each transcript as a file of its own."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Literal

from earful.results import Transcript

Format = Literal["text", "json", "srt", "vtt"]


def render(transcript: Transcript, format: Format) -> str:
    if format == "text":
        return f"{transcript.text}\n"
    if format == "json":
        return json.dumps(transcript.as_dict(), ensure_ascii=False) + "\n"
    from earful.formats.subtitles import subtitles

    return subtitles(transcript, format)


def write_file(path: Path, text: str) -> str | None:
    """Returns why it could not."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", "backslashreplace")
    except OSError as error:
        return f"cannot write {path}: {error.strerror}"
    return None


def output_paths(inputs: Sequence[str], folder: Path, format: Format) -> list[Path]:
    """`talk.mp3` gives `talk.srt`. Inputs that share a name keep what tells them apart: folders, then extensions."""
    paths = [PurePath(os.path.abspath(name)) for name in inputs]
    by_stem: dict[str, set[PurePath]] = {}
    for path in paths:
        by_stem.setdefault(path.stem.casefold(), set()).add(path)
    names: dict[PurePath, str] = {}
    for namesakes in by_stem.values():
        common = os.path.commonpath([path.parent for path in namesakes])
        in_folder = Counter(path.parent for path in namesakes)
        for path in namesakes:
            names[path] = str(
                path.parent.relative_to(common) / (path.name if in_folder[path.parent] > 1 else path.stem)
            )
    # Whatever still clashes, also where letter case does not count, gets a number.
    suffix, taken, outputs = "txt" if format == "text" else format, {str(path).casefold() for path in paths}, {}
    for path in dict.fromkeys(paths):
        output, number = folder / f"{names[path]}.{suffix}", 1
        while os.path.abspath(output).casefold() in taken:
            output = folder / f"{names[path]}-{(number := number + 1)}.{suffix}"
        taken.add(os.path.abspath(output).casefold())
        outputs[path] = output
    return [outputs[path] for path in paths]
