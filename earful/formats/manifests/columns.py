"""Which column of a manifest means what, and the item in a row."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from earful.errors import SetupError
from earful.formats.manifests.item import Audio, Context, Item, Stretch, locate, wrong
from earful.options import ManifestOptions
from earful.stores import join

ROW_NUMBERS = "#"

_NAMES = {
    "audio": "audio_filepath wav_filename audio wav audio_path audio_file wav_path path filepath file_path "
    "file_name filename file",
    "id": "id utt_id utterance_id audio_id segment_id",
    "text": "text transcript sentence wrd transcription reference normalized_text words",
    "offset": "offset start start_time begin_time",
    "duration": "duration",
    "end": "end end_time stop",
    "language": "locale language lang source_lang",
}
"""The usual names for each role, the likeliest first."""


def plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def find_column(role: str, names: Iterable[str], options: ManifestOptions) -> str | None:
    by_plain = {plain(name): name for name in reversed(list(names))}
    chosen = getattr(options, f"{role}_column", None)
    return next(
        (by_plain[name] for name in ([plain(chosen)] if chosen else _NAMES[role].split()) if name in by_plain), None
    )


class Columns:
    def __init__(
        self, names: list[str], manifest: str, line: int, context: Context, decimal_comma: bool = False
    ) -> None:
        self._manifest, self._decimal_comma, options = manifest, decimal_comma, context.options
        self.of = {role: name for role in _NAMES if (name := find_column(role, names, options))}
        self._numbered = options.id_column == ROW_NUMBERS
        plain_names = list(map(plain, names))
        for role in _NAMES:
            chosen = getattr(options, f"{role}_column", None)
            if role not in self.of and (role == "audio" or chosen not in (None, ROW_NUMBERS)):
                problem = f"there is no column {chosen}" if chosen else "no column holds the audio"
                found = ", ".join(names)[:300]
                raise wrong(manifest, line, f"{problem}; there are: {found}. Name one with --{role}-column.")
            if role in self.of and plain_names.count(plain(self.of[role])) > 1:
                raise wrong(manifest, line, f"two columns are named {self.of[role]}.")
        self._in_samples = {"wav", "start", "stop"} <= set(plain_names)  # SpeechBrain
        self._root = context.root_for(manifest)
        self._clips = None  # Common Voice
        if "sentence" in plain_names and context.stores.is_folder(join(self._root, "clips")):
            self._clips = join(self._root, "clips")

    def item(self, row: Mapping[str, Any], line: int, audio: Audio | None = None) -> Item:
        """`audio` is given where the row holds the recording itself, and not its path."""
        of = self.of
        written = self._text(row, "audio", line).strip()
        if not written:
            raise wrong(self._manifest, line, f"{of['audio']} is empty.")
        audio = audio or Audio(locate(self._clips if self._clips and "/" not in written else self._root, written))
        seconds = self._number(row, "duration", line) if "duration" in of else None
        stretch = self._stretch(row, line, written, seconds) if "offset" in of else None
        if self._numbered:
            name = f"{self._manifest.rpartition('/')[2]}#{line}"
        elif "id" in of:
            if not (name := self._text(row, "id", line).strip()):
                raise wrong(self._manifest, line, f"{of['id']} is empty.")
        else:
            name = f"{written}@{stretch.start:.12g}-{stretch.end or 0:.12g}".removesuffix("-0") if stretch else written
        return Item(
            name,
            audio,
            self._manifest,
            line,
            self._text(row, "text", line).strip() if row.get(of.get("text", "")) is not None else None,
            str(row.get(of["language"]) or "").strip() or None if "language" in of else None,
            stretch,
            seconds,
            "id" in of,
        )

    def _stretch(self, row: Mapping[str, Any], line: int, recording: str, seconds: float | None) -> Stretch | None:
        start = self._number(row, "offset", line)
        if start is None:
            return None
        end = self._number(row, "end", line) if "end" in self.of else None
        if self._in_samples:  # SpeechBrain reads to the end where the two are equal.
            end = None if end == start else end
        elif end is None and seconds:
            end = round(start + seconds, 9)
        if end is not None and end <= start:
            raise wrong(
                self._manifest, line, f"the segment ends at {end:g}, which is not after its start at {start:g}."
            )
        return Stretch(recording, start, end, self._in_samples)

    def _text(self, row: Mapping[str, Any], role: str, line: int) -> str:
        value = row.get(self.of[role])
        if isinstance(value, list | dict):
            raise wrong(self._manifest, line, f"{self.of[role]} should be text, not {str(value)[:60]}.")
        text = "" if value is None else str(value)
        try:
            text.isascii() or text.encode()
        except UnicodeError:
            raise wrong(self._manifest, line, f"{self.of[role]} holds half of a character.") from None
        return text

    def _number(self, row: Mapping[str, Any], role: str, line: int) -> float | None:
        value = row.get(self.of[role])
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        try:
            return parse_time(
                value.replace(",", ".") if self._decimal_comma else value, self.of[role], self._manifest, line
            )
        except SetupError:
            if role == "duration" and "offset" not in self.of:  # It is only an estimate then.
                return None
            raise


def parse_time(value: Any, name: str, manifest: str, line: int) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < 1e12:
        raise wrong(manifest, line, f"{name} is {str(value)[:40]!r}, and should be a number from 0, such as 1.5.")
    return number
