"""Live streams without a server."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from earful.audio.samples import RATE
from earful.errors import AudioError
from earful.live import LiveTranscriber
from earful.live.endpoints import Endpointer
from earful.live.pcm import Pcm
from earful.live.transcriber import cpu_detector
from earful.models.listening import SPEECH_FRAME
from earful.models.speech_detector import Memory
from earful.scoring.errors import Clip, score
from tests.support.servers import wait_until
from tests.support.speech import CALL, SPEECH, SPOKEN, encoded, plain


def split(data, cuts):
    return [data[first:last] for first, last in pairwise([0, *sorted(cuts), len(data)])]


@given(st.sampled_from([8000, RATE, 44_100]), st.booleans(), st.lists(st.integers(0, 60) | st.integers(0, 30_000)))
def test_samples_do_not_depend_on_frames_or_on_a_header(rate, header, cuts):
    samples = CALL[:15_000]
    plain_pcm, framed = Pcm(rate), Pcm(11_025 if header else rate)
    expected = np.concatenate([plain_pcm.feed(samples.tobytes()), plain_pcm.finish()])
    frames = split(encoded(samples, rate) if header else samples.tobytes(), cuts)
    assert np.array_equal(np.concatenate([*map(framed.feed, frames), framed.finish()]), expected)
    assert len(expected) == round(len(samples) * RATE / rate)


@pytest.mark.parametrize(
    "file",
    [encoded(SPEECH, subtype="FLOAT"), encoded(SPEECH, subtype="ULAW"), encoded(SPEECH, format="FLAC")],
    ids=range(3),
)
def test_what_is_not_16_bit_pcm_is_refused(file):
    with pytest.raises(AudioError, match="16-bit PCM"):
        Pcm(RATE).feed(file)


@given(st.lists(st.tuples(st.sampled_from([0.0, 0.3, 0.6, 1.0]), st.integers(1, 30) | st.integers(1, 900))))
def test_utterances_hold_all_the_speech_never_overlap_and_are_capped(runs):
    probabilities = [probability for probability, count in runs for _ in range(count)] + [0.0] * 30
    utterances = list(Endpointer().advance(probabilities))
    edges = [edge for utterance in utterances for edge in utterance]
    assert edges == sorted(edges) and all(0 < (end - start) * SPEECH_FRAME <= 24 * RATE for start, end in utterances)
    covered = {frame for utterance in utterances for frame in range(*utterance)}
    assert covered >= {frame for frame, probability in enumerate(probabilities) if probability > 0.5}


@given(st.lists(st.lists(st.integers(1, 20), min_size=3, max_size=3), min_size=1, max_size=4))
def test_the_detector_follows_streams_together_as_it_hears_each_whole(streams):
    clips = [SPEECH[7000 * number :][: sum(counts) * SPEECH_FRAME] for number, counts in enumerate(streams)]
    chunks = [
        np.split(clip, np.cumsum(counts)[:-1] * SPEECH_FRAME) for clip, counts in zip(clips, streams, strict=True)
    ]
    memories = [Memory() for _ in clips]
    steps = [cpu_detector().follow(step, memories) for step in zip(*chunks, strict=True)]
    with torch.inference_mode():
        for number, whole in enumerate(cpu_detector()(clips)):
            np.testing.assert_allclose(np.concatenate([step[number] for step in steps]), whole, atol=1e-4)


def test_partials_come_while_speaking_and_finals_keep_the_streams_times(engine):
    live = LiveTranscriber(engine)
    assert live.feed(CALL[: 3 * RATE]) == []
    assert "turns speech" in wait_until(lambda: live.partial)
    finals = live.feed(CALL[3 * RATE :].tobytes()) + live.finish()
    assert len(finals) >= 2 and live.partial == ""
    assert plain(" ".join(final.text for final in finals)) == f"{SPOKEN} {SPOKEN}"
    starts = [word.start for final in finals for word in final.words]
    np.testing.assert_allclose(starts, [word.start for word in engine.transcribe(CALL).words], atol=0.25)
    again = live.feed(SPEECH[:40_000] / 100) + live.finish()
    assert plain(again[0].text).endswith("speech into text") and again[0].words[0].start > len(CALL) / RATE - 0.1


def test_noise_and_silence_give_no_words(engine):
    live = LiveTranscriber(engine, 8000)
    sounds = [
        np.zeros(40_000),
        np.random.default_rng(0).normal(0, 0.05, 80_000),
        0.3 * np.sin(np.arange(40_000) * 0.35),
    ]
    assert [final.text for final in live.feed(np.concatenate(sounds)) + live.finish() if final.text] == []


def test_finals_are_as_accurate_as_offline(engine, data):
    path = data / "long/116-288045.flac"
    reference = " ".join(line.split("\t")[2] for line in path.with_suffix(".tsv").read_text().splitlines()[1:])
    live = LiveTranscriber(engine)
    finals = live.feed(soundfile.read(path, dtype="int16")[0]) + live.finish()
    texts = " ".join(final.text for final in finals), engine.transcribe(path).text
    streamed, offline = (score([Clip("", reference, text)]).words.percent for text in texts)
    assert streamed <= offline + 1
