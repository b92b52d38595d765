"""Getting one piece's words from Whisper, which makes words up for silence and may go round in a loop."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from earful.audio.cut import quietest
from earful.audio.samples import RATE, Samples
from earful.audio.tones import is_tone
from earful.kernels.tokens import NO_TOKENS, Tokens
from earful.models.listening import SPEECH, SPEECH_FRAME, Listener, Run, Stretch, detect, runs, together
from earful.models.whisper.config import ROW_SAMPLES
from earful.search.found import Found, in_a_row
from earful.search.prompting import Decoded, Prompting

_LEAST_SPEECH_FRAMES = 4
_TONE_FRAMES = 48
_NO_SPEECH = 0.15
_IDLE_END_FRAMES, _MARGIN_FRAMES = 2 * RATE // SPEECH_FRAME, RATE // 2 // SPEECH_FRAME
_PAUSE_FRAMES = 5
_SHORTEST_TO_HALVE = 3 * RATE
_SPARSE_SECONDS, _SPARSE_TOKENS_A_SECOND = 4, 1.2
"""So much speech with so few tokens was not all heard. Slow English has 2.5 a second, and other languages more."""


class Hearing(NamedTuple):
    found: Found = Found(NO_TOKENS)
    prefix: tuple[int, ...] = ()
    """The one that was used, with its language. Empty if there was no speech."""
    speech_seconds: float = 0.0
    missed: tuple[Stretch, ...] = ()
    looped: tuple[Stretch, ...] = ()


def hear(samples: Samples, prompting: Prompting) -> Listener[Hearing]:
    speech = yield from detect(samples)
    frames = np.flatnonzero(speech[: len(samples) // SPEECH_FRAME] >= SPEECH)
    whole_frames = samples[: len(samples) // SPEECH_FRAME * SPEECH_FRAME].reshape(-1, SPEECH_FRAME)
    if len(frames) < _LEAST_SPEECH_FRAMES or _are_tones(whole_frames[frames]):
        return Hearing()
    first, last = np.flatnonzero(speech >= _NO_SPEECH)[[0, -1]].tolist()
    start = (first - _MARGIN_FRAMES) * SPEECH_FRAME if first > _IDLE_END_FRAMES else 0
    end = (last + _MARGIN_FRAMES) * SPEECH_FRAME if len(speech) - last > _IDLE_END_FRAMES else len(samples)
    hearing = yield from _hear_stretch(samples, speech, (start, end), prompting)
    for tokens in hearing.found.every_text() if prompting.wants_times else ():
        _leave_pauses(tokens, speech)
    return hearing


def _are_tones(frames: Samples) -> bool:
    """All that the detector took for speech. Its start is tried first, since that nearly always settles it."""
    return is_tone(frames[:_TONE_FRAMES].ravel()) and all(
        is_tone(frames[first : first + _TONE_FRAMES].ravel())
        for first in range(_TONE_FRAMES, len(frames) - 3, _TONE_FRAMES)
    )


def _hear_stretch(
    samples: Samples, speech: npt.NDArray[np.float32], stretch: Stretch, prompting: Prompting
) -> Listener[Hearing]:
    """Where the text loops or is too sparse, the halves are heard apart."""
    start, end = stretch
    frames = int(np.count_nonzero(speech[start // SPEECH_FRAME : end // SPEECH_FRAME] >= SPEECH))
    if frames < _LEAST_SPEECH_FRAMES // 2:
        return Hearing()
    decoded: Decoded = yield Run(samples[start:end], prompting)
    tokens, seconds = decoded.tokens, frames * SPEECH_FRAME / RATE
    hearing = Hearing(Found(tokens, decoded.ranked).move(start / ROW_SAMPLES), decoded.prefix, seconds)
    is_sparse = seconds >= _SPARSE_SECONDS and len(tokens) < _SPARSE_TOKENS_A_SECOND * seconds
    if not prompting.wants_text or (decoded.is_whole and not is_sparse):
        return hearing._replace(missed=(stretch,) * (not len(tokens)))
    if end - start < _SHORTEST_TO_HALVE:
        return hearing._replace(looped=(stretch,))
    third, known = (end - start) // 3, prompting._replace(prefix=decoded.prefix, language_place=None)
    middle = start + third + quietest(samples[start + third : end - third])
    one, other = yield from together(
        [_hear_stretch(samples, speech, it, known) for it in [(start, middle), (middle, end)]]
    )
    again = in_a_row([one.found, other.found])
    if decoded.is_whole and len(again.tokens) <= 1.5 * len(tokens):
        return hearing._replace(missed=(stretch,) * (not len(tokens)))
    return Hearing(again, decoded.prefix, seconds, one.missed + other.missed, one.looped + other.looped)


def _leave_pauses(tokens: Tokens, speech: npt.NDArray[np.float32]) -> None:
    """The alignment gives every frame to a token. One that reaches into a pause keeps its longer side of it."""
    starts, ends = tokens[:, 1], tokens[:, 1] + tokens[:, 2]
    for first, after in np.array(runs(speech < _NO_SPEECH, _PAUSE_FRAMES)) * (SPEECH_FRAME / ROW_SAMPLES):
        before, beyond = first - starts, ends - after
        reaches = (starts < after) & (ends > first)
        starts[reaches & (beyond > 0) & (beyond >= before)] = after
        ends[reaches & (before > 0) & (before > beyond)] = first
    tokens[:, 2] = ends - starts
