"""One input of a bulk job, whatever kind of manifest it came from."""

import os
from dataclasses import dataclass
from typing import Literal, NamedTuple

from earful.errors import SetupError
from earful.options import ManifestOptions
from earful.stores import Stores, join


class Audio(NamedTuple):
    """Where a recording is."""

    location: str
    """A file, or a shell command that prints one."""
    kind: Literal["file", "command", "bytes", "cell"] = "file"
    place: tuple[int, ...] = ()
    """For bytes within a file, their offset and count. For a Parquet cell, its row group and row."""
    name: str = ""
    """The archive member's name, the Parquet column's, or the folder that the command runs in."""


class Stretch(NamedTuple):
    """A part of a recording, in seconds or in the recording's own samples."""

    recording: str
    start: float
    end: float | None
    in_samples: bool = False


class Item(NamedTuple):
    id: str
    audio: Audio
    manifest: str
    line: int
    """0 where there are no lines."""
    reference: str | None = None
    language: str | None = None
    """The reference's."""
    stretch: Stretch | None = None
    seconds: float | None = None
    """An estimate, for sharing out the work."""
    has_own_id: bool = False
    """As opposed to one made from a file's name."""

    @property
    def origin(self) -> str:
        return f"{self.manifest}, line {self.line}" if self.line else as_text(self.audio.location)


@dataclass(frozen=True)
class Context:
    options: ManifestOptions
    stores: Stores
    audio_root: str | None

    def root_for(self, manifest: str) -> str:
        return self.audio_root or manifest.rpartition("/")[0] or "/"


def locate(root: str, written: str) -> str:
    """A path as a manifest has it: perhaps from Windows, or with SpeechBrain's placeholder for the root."""
    if "/" not in written:
        written = written.replace("\\", "/")
    if written.startswith(("$", "{", "~")):
        written = os.path.expanduser(written).removeprefix("$data_root/").removeprefix("{data_root}/")
    return join(root, written)


def as_text(name: str) -> str:
    """A file's name need not be valid UTF-8."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def wrong(manifest: str, line: int, cause: str) -> SetupError:
    return SetupError(f"{manifest}, line {line}: {cause}")
