"""What users get back. Times are seconds from the start of the source."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from earful.errors import AudioError

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt


class Word(NamedTuple):
    word: str
    start: float
    end: float
    confidence: float
    """The probability that the model gave to the word's least likely token."""
    channel: int | None = None
    """From 0, when channels are split."""


class Segment(NamedTuple):
    """A sentence."""

    start: float
    end: float
    text: str
    channel: int | None = None


class Alternative(NamedTuple):
    text: str
    score: float
    """A logarithm, with what the scorers added. It compares only with those of the same result."""
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Transcript:
    id: str
    """The path as given, or the position of bytes or an array among the call's inputs."""
    duration: float = 0.0
    language: str | None = None
    """The language that the caller gave, or that Whisper detected."""
    text: str = ""
    words: tuple[Word, ...] = ()
    segments: tuple[Segment, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None
    alternatives: tuple[Alternative, ...] = ()
    """From a beam search: the different texts, starting with `text`."""

    def as_dict(self) -> dict[str, Any]:
        """The form that JSON and Parquet hold."""
        fields = vars(self) | {
            "words": list(map(_fields, self.words)),
            "segments": list(map(_fields, self.segments)),
            "warnings": list(self.warnings),
            "alternatives": [{"text": each.text, "score": each.score} for each in self.alternatives],
        }
        if not self.alternatives:
            del fields["alternatives"]
        return fields


@dataclass(frozen=True, eq=False)
class Embedding:
    id: str
    duration: float = 0.0
    speech_duration: float = 0.0
    """The seconds that went into it."""
    embedding: "npt.NDArray[np.float32] | None" = None
    """As the network gives it, not scaled to unit length."""
    warnings: tuple[str, ...] = ()
    error: str | None = None

    def similarity(self, other: "Embedding") -> float:
        """The cosine, from -1 to 1. Raises `AudioError` if either has no vector."""
        if self.embedding is None or other.embedding is None:
            failed = self if self.embedding is None else other
            raise AudioError(f"{failed.id}: {failed.error}")
        one, another = self.embedding, other.embedding
        return min(max(float(one @ another) / math.sqrt(float(one @ one) * float(another @ another)), -1.0), 1.0)

    def as_dict(self) -> dict[str, Any]:
        vector = None if self.embedding is None else self.embedding.tolist()
        return vars(self) | {"embedding": vector, "warnings": list(self.warnings)}


def _fields(part: Word | Segment) -> dict[str, Any]:
    return dict(zip(part._fields[: -1 if part.channel is None else None], part, strict=False))
