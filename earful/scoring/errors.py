"""Word and character error rates, pooled over clips."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any, NamedTuple

import jiwer

from earful.machine import usable_cores
from earful.scoring.normalize import guess_language, language_code, normalizer

_NOT_SCORED = ("", "ignore time segment in scoring")
_CLIPS_PER_TASK = 5000


class Clip(NamedTuple):
    id: str
    reference: str
    text: str
    language: str | None = None


class Errors(NamedTuple):
    length: int = 0
    """The reference's."""
    insertions: int = 0
    deletions: int = 0
    substitutions: int = 0

    @property
    def total(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def percent(self) -> float:
        return 100 * self.total / max(self.length, 1)

    def kaldi_line(self, name: str) -> str:
        kinds = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"%{name} {self.percent:.2f} [ {self.total} / {self.length}, {kinds} ]"

    def as_dict(self) -> dict[str, Any]:
        return {"percent": round(self.percent, 4), "errors": self.total} | self._asdict()


class Worst(NamedTuple):
    id: str
    words: Errors
    differences: str
    """The reference, with [-missing-] and {+added+} words."""


@dataclass(frozen=True)
class Score:
    words: Errors
    characters: Errors
    clips: int
    wrong_clips: int
    unscored_clips: int
    """Those whose reference has no words."""
    languages: dict[str, int]
    """The clips normalised as each."""
    worst: list[Worst]


def score(clips: Sequence[Clip], normalize: bool = True, worst: int = 0) -> Score:
    guess = guess_language([clip.reference for clip in clips if not clip.language])
    clips = [clip._replace(language=language_code(clip.language or guess) if normalize else None) for clip in clips]
    shares = [clips[at : at + _CLIPS_PER_TASK] for at in range(0, len(clips), _CLIPS_PER_TASK)]
    if len(shares) > 2:
        with ProcessPoolExecutor(min(usable_cores(), len(shares)), get_context("spawn")) as pool:
            counts = [count for share in pool.map(_count_all, shares) for count in share]
    else:
        counts = _count_all(clips)
    scored = [(clip, *count) for clip, count in zip(clips, counts, strict=True) if count]
    wrong = [(clip, words) for clip, words, _ in scored if words.total]
    ranked = heapq.nsmallest(worst, wrong, key=lambda pair: (-pair[1].total, -pair[1].percent, pair[0].id))
    return Score(
        Errors(*map(sum, zip(*(words for _, words, _ in scored), strict=True))),
        Errors(*map(sum, zip(*(characters for _, _, characters in scored), strict=True))),
        len(scored),
        len(wrong),
        len(clips) - len(scored),
        dict(Counter(clip.language or "none" for clip, _, _ in scored)),
        [Worst(clip.id, words, " ".join(_differences(*_normalized(clip)))) for clip, words in ranked],
    )


def _normalized(clip: Clip) -> tuple[str, str]:
    normalize = normalizer(clip.language)
    return normalize(clip.reference), normalize(clip.text)


def _count_all(clips: Sequence[Clip]) -> list[tuple[Errors, Errors] | None]:
    pairs = map(_normalized, clips)
    return [
        None
        if pair[0] in _NOT_SCORED
        else (_errors(jiwer.process_words(*pair)), _errors(jiwer.process_characters(*pair)))
        for pair in pairs
    ]


def _errors(found: Any) -> Errors:
    return Errors(
        found.hits + found.deletions + found.substitutions, found.insertions, found.deletions, found.substitutions
    )


def _differences(reference: str, text: str, context: int = 5) -> Iterator[str]:
    aligned = jiwer.process_words(reference, text)
    for chunk in aligned.alignments[0]:
        wanted = aligned.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        got = aligned.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        if chunk.type == "equal":
            yield from wanted if len(wanted) <= 3 * context else [*wanted[:context], "…", *wanted[-context:]]
        else:
            yield (f"[-{' '.join(wanted)}-]" if wanted else "") + (f"{{+{' '.join(got)}+}}" if got else "")
