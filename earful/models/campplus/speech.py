"""Which of a piece's samples go into a speaker embedding.

The speech detector would be the slowest part on a GPU. So a short clip that is lively all through
shows it only its loudest second, and the others all of their samples.
"""

import numpy as np

from earful.audio.samples import RATE, Samples
from earful.audio.silence import sounding
from earful.audio.tones import is_tone
from earful.models.listening import SPEECH, SPEECH_FRAME, Listener, detect, runs

SHORTEST = RATE // 2
TOO_LITTLE = "too little speech: an embedding takes a quarter of a second of it, in half a second of sound"

_LEAST_FRAMES = 8
_PAUSE_FRAMES = RATE // SPEECH_FRAME
_MARGIN_FRAMES = 6
_MAYBE_SPEECH = 0.25
_SHORT_CLIP = 20 * RATE
_PROBE_FRAMES = 32


def sound_of(samples: Samples) -> Samples:
    """All of them, unless they are all digital silence."""
    return samples if sounding(samples) else samples[:0]


def speech_of(samples: Samples) -> Listener[Samples]:
    """Without the pauses of over a second; nothing if there is too little speech."""
    if len(samples) < SHORTEST:
        return samples[:0]
    if (probe := _probe(samples)) is not None and _speech_frames((yield from detect(probe))) >= _PROBE_FRAMES // 2:
        return samples
    speech = yield from detect(samples)
    if _speech_frames(speech) < _LEAST_FRAMES:
        return samples[:0]
    kept = np.ones(len(speech), bool)
    for start, end in runs(speech < _MAYBE_SPEECH, _PAUSE_FRAMES):
        kept[start + _MARGIN_FRAMES * (start > 0) : end - _MARGIN_FRAMES * (end < len(kept))] = False
    samples = np.concatenate([samples[start * SPEECH_FRAME : end * SPEECH_FRAME] for start, end in runs(kept, 1)])
    return samples[:0] if is_tone(samples[:_SHORT_CLIP]) else samples


def _speech_frames(speech: np.ndarray) -> int:
    return int(np.count_nonzero(speech >= SPEECH))


def _probe(samples: Samples) -> Samples | None:
    """The loudest second, if it can stand for the whole: no second is much fainter, or steady like a noise."""
    if not _PROBE_FRAMES * SPEECH_FRAME < len(samples) <= _SHORT_CLIP:
        return None
    frames = samples[: len(samples) // SPEECH_FRAME * SPEECH_FRAME].reshape(-1, SPEECH_FRAME)[:, ::5].astype(np.float32)
    loudness = np.sqrt(np.einsum("ij,ij->i", frames, frames))
    ranked = np.sort(loudness)
    faint = loudness <= max(2 * ranked[len(ranked) // 20], 0.1 * ranked[-len(ranked) // 20])
    if b"\1" * _PAUSE_FRAMES in faint.tobytes():
        return None
    sums = loudness.cumsum()
    first = int((sums[_PROBE_FRAMES - 1 :] - sums[: 1 - _PROBE_FRAMES]).argmax())
    loudest = int(loudness.argmax()) * SPEECH_FRAME
    if is_tone(samples[loudest : loudest + SPEECH_FRAME + 1]):
        return None
    return samples[first * SPEECH_FRAME :][: _PROBE_FRAMES * SPEECH_FRAME]
