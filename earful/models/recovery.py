"""Getting all the words of one piece, and no others.

A model may skip speech, and hears it when given another window onto the same audio. It may also put
a word to a noise. This is for models whose tokens come with exact times.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from earful.audio.cut import Piece, quietest
from earful.audio.samples import RATE, Samples
from earful.audio.silence import sounding
from earful.audio.tones import is_tone
from earful.kernels.tokens import NO_TOKENS, Tokens
from earful.models.listening import SPEECH, SPEECH_FRAME, Detect, Heard, Listener, Run, Stretch, detector_gain
from earful.models.spelling import Speller
from earful.search.found import Found, in_a_row

_GAP = RATE
"""The shortest stretch without words that is looked into."""
_LEAST_SPEECH = 0.4 * RATE
"""Less speech in a gap than this is the edge of a word, or a breath."""
_LEAD_IN = RATE // 2
"""The detector needs this long to settle."""
_SPEECH_MARGIN = RATE // 5
_CONTEXT = 3 * RATE // 2
_LEAST_CONFIDENCE = 0.6
"""Pressed for words, a model makes some up, and is less sure of those."""
_LONE_TOKENS = 6


def listen_closely(piece: Piece, speller: Speller, guide: Any, attempts: int) -> Listener[Heard]:
    """Skipped speech gets up to `attempts` more runs."""
    parts, missed = [], []
    for start, end in sounding(piece.samples):
        listener = _Listener(piece.samples[start:end], speller, guide, attempts)
        parts.append((yield from listener.run()).move(start / speller.frame_samples))
        missed += [(start + first, start + last) for first, last in listener.missed]
    tokens, ranked = in_a_row(parts)
    return Heard(piece.start, len(piece.samples), piece.channel, tokens, missed, ranked=ranked)


def glance(piece: Piece, guide: Any) -> Listener[Heard]:
    """One run and no checks."""
    return Heard(piece.start, len(piece.samples), piece.channel, (yield Run(piece.samples, guide)).tokens)


class _Listener:
    def __init__(self, samples: Samples, speller: Speller, guide: Any, attempts: int) -> None:
        self._samples, self._speller, self._guide, self._attempts = samples, speller, guide, attempts
        self.tokens = NO_TOKENS
        self.missed: list[Stretch] = []
        self._speech = np.zeros(-(-len(samples) // SPEECH_FRAME), np.float32)
        self._tried = {(0, len(samples))}

    def run(self) -> Listener[Found]:
        found: Found = yield Run(self._samples, self._guide)
        self.tokens = found.tokens
        gaps = self._gaps((0, len(self._samples)))
        if not gaps and len(self.tokens) > _LONE_TOKENS:
            return found
        islands = self._islands(gaps)
        yield from self._detect(gaps + islands)
        for start, end in islands:
            speech = self._speech[start // SPEECH_FRAME : -(-end // SPEECH_FRAME)].max()
            if speech < SPEECH or is_tone(self._samples[start:end]):
                self.tokens = np.delete(self.tokens, self._words_within(self.tokens, (start, end)), 0)
        for gap in gaps:
            yield from self._recover(gap)
        return found.amended(self.tokens)

    def _detect(self, stretches: list[Stretch]) -> Listener[None]:
        gain = detector_gain(self._samples)
        for start, end in _merged([(max(start - _LEAD_IN, 0), end) for start, end in stretches]):
            first = start // SPEECH_FRAME
            found = yield Detect(self._samples[first * SPEECH_FRAME : end] * gain)
            self._speech[first : first + len(found)] = found

    def _recover(self, gap: Stretch) -> Listener[None]:
        """Try windows on the speech in a gap until one gives words, then see to the gaps that it leaves."""
        speech = self._speech_in(gap)
        if speech is None or is_tone(self._samples[slice(*speech)]):
            return
        # A model is never sure of a single word with nothing around it.
        least_confidence = 0 if not len(self.tokens) and speech[1] - speech[0] < RATE else _LEAST_CONFIDENCE
        for window in self._windows(speech, gap):
            if window in self._tried or len(self._tried) > self._attempts:
                continue
            self._tried.add(window)
            found = yield Run(self._samples[slice(*window)], self._guide)
            tokens = found.move(window[0] / self._speller.frame_samples).tokens
            tokens = tokens[self._words_within(tokens, gap)]
            if len(tokens) and tokens[:, 3].mean() >= least_confidence and self._insert(tokens, gap):
                for rest in self._gaps(gap):
                    yield from self._recover(rest)
                return
        self.missed.append(speech)

    def _insert(self, tokens: Tokens, gap: Stretch) -> bool:
        """Put words into a gap. A word on its edge may have been heard from both sides, and is kept once."""

        def letters(part: Tokens) -> list[str]:
            return ["".join(filter(str.isalnum, word.word.lower())) for word in self._speller.words(part, 0, 0, None)]

        at = self._words_within(self.tokens, (-RATE, gap[0])).stop
        before, after, words = self.tokens[:at], self.tokens[at:], self._word_bounds(tokens)
        first = letters(before)[-1:] == letters(tokens)[:1]
        last = letters(after)[:1] == letters(tokens)[-1:]
        tokens = tokens[words[1] if first else 0 : words[-2] if last else None]
        self.tokens = np.concatenate([before, tokens, after]) if len(tokens) else self.tokens
        return len(tokens) > 0

    def _windows(self, speech: Stretch, gap: Stretch) -> Iterator[Stretch]:
        start, end = max(speech[0] - _SPEECH_MARGIN, gap[0]), min(speech[1] + _SPEECH_MARGIN, gap[1])
        for context in (0, _CONTEXT):
            yield max(start - context, 0), min(end + context, len(self._samples))
        yield speech
        if (quarter := (end - start) // 4) > RATE // 2:
            middle = start + quarter + quietest(self._samples[start + quarter : end - quarter])
            yield start, middle
            yield middle, end

    def _heard_times(self, tokens: Tokens) -> tuple[Any, Any]:
        """When each token that is not punctuation starts and ends."""
        heard = tokens[self._speller.is_heard[tokens[:, 0].astype(np.intp)]]
        starts = heard[:, 1] * self._speller.frame_samples
        return starts, starts + np.maximum(heard[:, 2], 1) * self._speller.frame_samples

    def _gaps(self, within: Stretch) -> list[Stretch]:
        starts, ends = self._heard_times(self.tokens)
        between = zip([0, *ends.tolist()], [*starts.tolist(), len(self._samples)], strict=True)
        gaps = [
            (int(max(a, within[0])), int(min(b, within[1]))) for a, b in between if b - a >= _GAP or not len(starts)
        ]
        return [(start, end) for start, end in gaps if end - start >= min(_GAP, len(self._samples))]

    def _islands(self, gaps: list[Stretch]) -> list[Stretch]:
        """A few tokens on their own between gaps: what a noise turns into."""
        starts = self._heard_times(self.tokens)[0]
        edges = [0, *(edge for gap in gaps for edge in gap), len(self._samples)]
        between = zip(edges[::2], edges[1::2], strict=True)
        few = [(a, b) for a, b in between if 0 < np.count_nonzero((starts >= a - 1) & (starts < b)) <= _LONE_TOKENS]
        return [(max(start - _LEAD_IN, 0), min(end + _LEAD_IN, len(self._samples))) for start, end in few]

    def _speech_in(self, gap: Stretch) -> Stretch | None:
        """From the first speech in a gap to the last, if there is enough for a word."""
        first = -(-gap[0] // SPEECH_FRAME)
        frames = first + np.flatnonzero(self._speech[first : gap[1] // SPEECH_FRAME] >= SPEECH)
        enough = _LEAST_SPEECH if len(self.tokens) else _LEAST_SPEECH / 3
        if len(frames) * SPEECH_FRAME < enough:
            return None
        return int(frames[0]) * SPEECH_FRAME, (int(frames[-1]) + 1) * SPEECH_FRAME

    def _word_bounds(self, tokens: Tokens) -> list[int]:
        later_starts = np.flatnonzero(self._speller.starts_word[tokens[1:, 0].astype(np.intp)]) + 1
        return [0, *later_starts.tolist(), len(tokens)]

    def _words_within(self, tokens: Tokens, stretch: Stretch) -> slice:
        """The tokens of the words whose middle lies in a stretch."""
        inside = []
        for first, after in pairwise(self._word_bounds(tokens)):
            starts, ends = self._heard_times(tokens[first:after])
            if len(starts) and stretch[0] <= (starts[0] + ends[-1]) / 2 < stretch[1]:
                inside.append((first, after))
        return slice(inside[0][0], inside[-1][1]) if inside else slice(0, 0)


def _merged(stretches: list[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
