"""A whole source's best texts, from each of its pieces' own."""

from collections.abc import Callable, Sequence

from earful.results import Alternative, Word
from earful.search.found import best_choices

Reading = tuple[float, list[Word]]
"""A score, and a piece's words."""


def alternatives(
    pieces: Sequence[Sequence[Reading]], write: Callable[[list[list[Word]]], tuple[str, list[Word]]], with_words: bool
) -> tuple[Alternative, ...]:
    """Each piece's readings are best first. Those that differ only in their tokens or times count once."""
    different, found = list(map(_different, pieces)), []
    scores = [[score for score, _ in each] for each in different]
    for score, taken in zip(*best_choices(scores, max(map(len, pieces))), strict=True):
        text, words = write([each[taken[piece]][1] for piece, each in enumerate(different)])
        found.append(Alternative(text, round(score, 3), tuple(words) if with_words else ()))
    return tuple(found)


def _different(readings: Sequence[Reading]) -> list[Reading]:
    first: dict[tuple[str, ...], Reading] = {}
    for reading in readings:
        first.setdefault(tuple([word[0] for word in reading[1]]), reading)
    return list(first.values())
