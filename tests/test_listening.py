"""No speech lost, none invented, and the right channel and script."""

import re
from importlib.metadata import distribution

import numpy as np
import pytest
import soundfile
import torch

from benchmarks.long_audio import Chapters, later, zeros
from earful import SetupError
from earful.audio.samples import RATE
from earful.engine.runner import Runner
from earful.models.speech_detector import SpeechDetector
from earful.search.found import Found
from tests.support.batches import DEVICE
from tests.support.speech import SPEECH, SPOKEN, encoded, noises, plain


@pytest.fixture(scope="module")
def chapters(data, engine):
    """Two in which the reference drops sentences."""
    return Chapters([data / "long/116-288045.tsv", data / "long/2277-149897.tsv"], engine)


@pytest.mark.filterwarnings("ignore:`torch.jit.load`")
@torch.inference_mode()
def test_the_batched_detector_equals_sileros_own():
    reference = torch.jit.load(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))
    clips = [SPEECH[:5000], SPEECH, SPEECH[30_000:][:1024]]
    for clip, found in zip(clips, SpeechDetector(DEVICE)(clips), strict=True):
        np.testing.assert_allclose(found, reference.audio_forward(torch.tensor(clip)[None], RATE)[0], atol=0.02)


def test_silence_noise_and_tones_give_no_text(engine):
    assert {(each.text, each.warnings, each.error) for each in engine.transcribe(noises())} == {("", (), None)}


def test_zeros_around_and_within_speech_change_only_its_times(engine):
    padded = engine.transcribe(np.concatenate([zeros(3), SPEECH, zeros(5), SPEECH, zeros(0.4)]))
    assert plain(padded.text) == f"{SPOKEN} {SPOKEN}"
    first = engine.transcribe(SPEECH).words[1].start
    starts = [word.start for word in padded.words if word.word == "turns"]
    assert starts == pytest.approx([3 + first, 8 + len(SPEECH) / RATE + first], abs=0.17)


def deafen(monkeypatch, keep):
    """Make the model lose the tokens that `keep` does not want."""
    finish = Runner.finish
    monkeypatch.setattr(
        Runner, "finish", lambda runner: [(owner, Found(keep(found.tokens))) for owner, found in finish(runner)]
    )


def test_skipped_speech_is_heard_through_another_window(engine, monkeypatch):
    expected = engine.transcribe(SPEECH).words
    deafen(monkeypatch, lambda t: t[(t[:, 1] < 29) | (t[:, 1] > 64)] if len(t) and t[-1, 1] > 120 else t)
    result = engine.transcribe(SPEECH)
    assert (plain(result.text), result.warnings) == (SPOKEN, ())
    assert [word.start for word in result.words] == pytest.approx([word.start for word in expected], abs=0.25)


def test_speech_that_never_gets_words_is_reported(engine, monkeypatch):
    deafen(
        monkeypatch, lambda tokens: tokens[tokens[:, 1] < 103] if len(tokens) and tokens[-1, 1] > 120 else tokens[:0]
    )
    result = engine.transcribe(SPEECH)
    start, end = map(float, re.fullmatch(r"speech from (.+) to (.+) s got no words", *result.warnings).groups())
    assert (start, end, result.error) == (pytest.approx(8.5, abs=0.6), pytest.approx(11.2, abs=0.4), None)
    deafen(monkeypatch, lambda tokens: tokens[:0])
    assert re.search("most of the speech got no words.*whisper", engine.transcribe(SPEECH).error)


def test_split_channels_are_transcribed_apart(engine):
    call = np.stack([np.concatenate([SPEECH, zeros(1)]), np.concatenate([zeros(1), SPEECH])], 1)
    result = engine.transcribe(encoded(call), channels="split")
    for channel in (0, 1):
        assert plain(" ".join(word.word for word in result.words if word.channel == channel)) == SPOKEN
    assert [segment.channel for segment in result.segments] == [0, 1] * 3
    assert result.as_dict()["words"][0]["channel"] == 0


def test_a_language_keeps_its_script_also_in_a_shared_batch(engine):
    russian = engine.transcribe_iter([SPEECH] * 2, language="RU-ru")
    first, free = next(russian), engine.transcribe(SPEECH)
    assert (first.language, free.language) == ("ru", None)
    assert not re.search("[a-z]", first.text.lower())
    assert plain(free.text) == plain(engine.transcribe(SPEECH, language="en").text) == SPOKEN
    with pytest.raises(SetupError, match=r"knows only bg.*whisper"):
        engine.transcribe(SPEECH, language="ja")


def test_long_recordings_lose_nothing(engine, chapters):
    results = engine.transcribe([np.concatenate([zeros(0.16), clip]) for clip in chapters.corpus.clips])
    _, above, longest_run, starts, _ = map(float, chapters.score([later(result, -0.16) for result in results]))
    assert above <= 0.4 and longest_run <= 4 and starts >= 95


def test_windows_in_which_the_reference_drops_sentences(engine, chapters):
    for clip, alone in zip(chapters.corpus.clips, chapters.alone, strict=True):
        results = engine.transcribe([clip[start : start + 30 * RATE] for start in range(0, len(clip), 30 * RATE)])
        assert sum(len(result.words) for result in results) >= len(alone) - 6


def test_one_word_before_zeros(engine, data):
    for path in (data / "hard").glob("*.flac"):
        samples = soundfile.read(path, dtype="float32")[0]
        for result in engine.transcribe([path, np.concatenate([zeros(3), samples, zeros(3)])]):
            assert len(result.words) == 1


def test_languages_that_the_model_lacks_are_told_from_those_it_knows(engine, data):
    def doubted(language):
        results = engine.transcribe(sorted((data / "common-voice" / language / "clips").iterdir()))
        return sum("whisper" in f"{result.error}{result.warnings}" for result in results)

    assert [doubted(language) for language in ("de", "ru")] == [0, 0]
    assert min(doubted(language) for language in ("ja", "tr")) >= 8
