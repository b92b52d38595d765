"""Subtitles that can be read: cues of at most two lines of 42 characters and 7 s. A wide character counts as two."""

import html
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal

import pysubs2

from earful.results import Transcript, Word
from earful.spacing import CLAUSE_ENDS, SENTENCE_ENDS, gap_between, joined

LINE_LENGTH = 42
LONGEST_CUE = 7.0

_SHORTEST_CUE = 1.0
_ENDING_PAUSE = 1.5
_CUE_COST = 3.0


def subtitles(transcript: Transcript, format: Literal["srt", "vtt"]) -> str:
    file = pysubs2.SSAFile()
    for channel in {word.channel for word in transcript.words}:
        label = "" if channel is None else f"[{channel}] "
        cues = list(_cues([word for word in transcript.words if word.channel == channel], label))
        for words, following in zip(cues, [*(cue[0].start for cue in cues[1:]), transcript.duration], strict=True):
            start = words[0].start
            # A short cue lingers, where there is room, so that it can be read.
            end = min(max(words[-1].end, min(start + _SHORTEST_CUE, following)), start + LONGEST_CUE)
            text = "\n".join(_lines(words, label) or [label + words[0].word.lstrip()])
            event = pysubs2.SSAEvent(round(start * 1000), round(end * 1000))
            event.plaintext = html.escape(text, quote=False) if format == "vtt" else text
            file.append(event)
    file.sort()
    return file.to_string(format)


def _cues(words: Sequence[Word], label: str) -> Iterator[Sequence[Word]]:
    """The breaks that cost least in all: each cue has a price, which a good place to break repays."""
    costs, firsts = [0.0], [0]
    for after in range(1, len(words) + 1):
        options = [(costs[after - 1] + _CUE_COST, after - 1)]
        for first in range(after - 2, -1, -1):
            cue = words[first:after]
            if cue[-1].end - cue[0].start > LONGEST_CUE or cue[1].start - cue[0].end > _ENDING_PAUSE:
                break
            if not _lines(cue, label):
                break
            options.append((costs[first] + (len(cue) < 3) * _CUE_COST / 2, first))
        cost, first = min(options)
        costs.append(cost + _CUE_COST - (_break_merit(*words[after - 1 : after + 1]) if after < len(words) else 0))
        firsts.append(first)
    bounds = [len(words)]
    while bounds[-1]:
        bounds.append(firsts[bounds[-1]])
    return (words[first:after] for first, after in pairwise(reversed(bounds)))


def _break_merit(before: Word, after: Word) -> float:
    mark = 4.0 if before.word.endswith(SENTENCE_ENDS) else 2.0 if before.word.endswith(CLAUSE_ENDS) else 0.0
    return mark + min(2 * (after.start - before.end), 1.5) - (0 if mark else 2)


def _lines(words: Sequence[Word], label: str) -> list[str] | None:
    """One line if it fits, else the two most even ones, else None."""
    texts = [label + words[0].word.lstrip(), *(word.word for word in words[1:])]
    ends = list(accumulate(_width(gap_between(before, text) + text) for before, text in pairwise(["", *texts])))
    if ends[-1] <= LINE_LENGTH:
        return [joined(texts)]
    options = [
        (abs(ends[-1] - 2 * end - 1) - 12 * (not texts[number][-1].isalnum()), number + 1)
        for number, end in enumerate(ends[:-1])
        if max(end, ends[-1] - end - len(gap_between(*texts[number : number + 2]))) <= LINE_LENGTH
    ]
    if not options:
        return None
    split = min(options)[1]
    return [joined(texts[:split]), joined(texts[split:]).lstrip()]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(it) in "WF") for it in text if unicodedata.category(it) != "Mn")
