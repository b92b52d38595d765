import gc
import itertools
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr
import torch

from earful import DeviceError, EarfulError, Engine
from earful.audio.samples import EXAMPLE_CLIP, RATE
from earful.engine.runner import Runner
from tests.support.speech import SPEECH, SPOKEN, encoded, plain


def texts(results):
    return [result.text for result in results]


def test_paths_bytes_and_arrays_give_one_transcript(engine):
    as_integers = (SPEECH * 2**15).astype(np.int16)
    sources = [EXAMPLE_CLIP, str(EXAMPLE_CLIP), EXAMPLE_CLIP.read_bytes(), SPEECH, as_integers, SPEECH.astype(float)]
    results = engine.transcribe([*sources, np.stack([as_integers] * 2, 1), SPEECH[None], (SPEECH, RATE)])
    assert plain(results[0].text) == SPOKEN
    assert len({result.words for result in results}) == 1
    assert [result.id for result in results[:4]] == [str(EXAMPLE_CLIP), str(EXAMPLE_CLIP), "2", "3"]


def test_other_rates_and_channels(engine):
    stereo = np.stack([soxr.resample(SPEECH, RATE, 44_100)] * 2, 1)
    for result in engine.transcribe([encoded(stereo, 44_100, format) for format in ("WAV", "MP3", "OGG")]):
        assert plain(result.text) == SPOKEN
        assert result.duration == pytest.approx(len(SPEECH) / RATE, abs=0.1)


def test_words_and_sentences_have_their_times(engine):
    result = engine.transcribe(np.concatenate([np.random.default_rng(0).normal(0, 1e-3, 2 * RATE), SPEECH]))
    assert " ".join(word.word for word in result.words) == " ".join(texts(result.segments)) == result.text
    assert [segment.text[-1] for segment in result.segments] == [".", "?", "."]
    assert result.words[0].start == pytest.approx(2, abs=0.3)
    assert result.duration - 0.6 < result.words[-1].end <= result.duration
    assert all(0 < word.confidence <= 1 for word in result.words)


def test_a_long_recording_is_cut_and_joined(engine):
    result = engine.transcribe(np.tile(SPEECH, 5))
    assert result.duration == 5 * len(SPEECH) / RATE
    starts = [word.start for word in result.words if plain(word.word) == "turns"]
    assert np.diff(starts) == pytest.approx([len(SPEECH) / RATE] * 4, abs=0.2)


def test_a_bad_input_fails_alone_and_says_why(engine, tmp_path):
    (tmp_path / "empty.wav").touch()
    bad = [
        (tmp_path / "empty.wav", "empty"),
        (tmp_path / "missing.wav", "No such file"),
        (tmp_path, "directory"),
        ("nul\0.wav", "cannot be opened"),
        (b"", "empty"),
        (b"RIFF and then nonsense", "cannot be decoded"),
        (encoded(SPEECH[:0]), "too short"),
        (encoded(SPEECH, 10), "outside the range"),
        *[(SPEECH[:length], "too short") for length in (0, 1, 159, 160, 399)],
        (np.append(SPEECH, np.nan), "NaN"),
        (encoded(np.append(SPEECH, np.inf), subtype="FLOAT"), "infinite"),
        (np.stack([SPEECH] * 3), "shape"),
        (np.zeros(RATE, np.uint8), "uint8"),
        (None, "NoneType"),
    ]
    good = SPEECH[: 2 * RATE]
    results = engine.transcribe([source for each, _ in bad for source in (each, good)])
    for (_, cause), result in zip(bad, results[::2], strict=True):
        assert cause in result.error
    assert set(texts(results[1::2])) == {engine.transcribe(good).text} != {""}


def test_silence_and_the_shortest_clip_are_no_errors(engine):
    silence, shortest = engine.transcribe([np.zeros(3 * RATE, np.float32), SPEECH[: RATE // 10]])
    assert (silence.text, silence.error, shortest.error) == ("", None, None)


def test_many_threads_get_their_own_results(engine):
    clips = [SPEECH[3000 * number :][: 2 * RATE + 1000 * number] for number in range(10)]
    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(engine.transcribe, clips))
    assert [result.words for result in together] == [engine.transcribe(clip).words for clip in clips]


def test_many_short_clips_and_many_spans(tiny_engine):
    clips = [SPEECH[100 * number :][: 1600 + number] for number in range(300)]
    long, *results = tiny_engine.transcribe([np.resize(SPEECH, 700 * RATE), *clips])
    assert texts(results[::30]) == [tiny_engine.transcribe(clip).text for clip in clips[::30]]
    assert long.duration == 700 and long.words[-1].end > 699


def test_an_endless_source_is_read_only_a_little_ahead(tiny_engine):
    drawn = itertools.count()
    results = tiny_engine.transcribe_iter(SPEECH for _ in drawn)
    assert len(list(itertools.islice(results, 3))) == 3
    results.close()
    assert next(drawn) < 1000
    assert tiny_engine.transcribe(SPEECH).text


def test_a_generator_may_reuse_its_buffer(tiny_engine):
    clips = [SPEECH[RATE * number :][:RATE] for number in range(8)]
    buffer = np.zeros(RATE, np.float32)
    refilled = (np.copyto(buffer, clip) or buffer for clip in clips)
    assert texts(tiny_engine.transcribe(refilled)) == texts(tiny_engine.transcribe(clips))


def test_a_batch_that_runs_out_of_memory_is_halved(tiny_model, tiny_engine, monkeypatch):
    clips, launch, refused = [SPEECH[: RATE + 999 * number] for number in range(40)], Runner.launch, []
    expected = texts(tiny_engine.transcribe(clips))

    def cramped(runner, pieces, *rest):
        if len(pieces) > 2:
            refused.append(len(pieces))
            raise torch.OutOfMemoryError
        return launch(runner, pieces, *rest)

    monkeypatch.setattr(Runner, "launch", cramped)
    with Engine(tiny_model, device="cpu", precision="fp32") as engine:
        assert texts(engine.transcribe(clips)) == expected
    assert refused


def test_a_device_fault_is_raised_and_is_no_inputs_error(tiny_model, monkeypatch):
    def fault(*_):
        raise RuntimeError("illegal memory access")

    with Engine(tiny_model) as engine:
        monkeypatch.setattr(Runner, "finish", fault)
        with pytest.raises(DeviceError, match="illegal memory access"):
            engine.transcribe([SPEECH, EXAMPLE_CLIP] * 20)
        monkeypatch.undo()
        with pytest.raises(DeviceError):
            engine.transcribe(SPEECH)


def test_closing_or_dropping_an_engine_frees_it(tiny_model):
    def runners():
        return weakref.WeakSet(each for each in gc.get_objects() if type(each) is Runner)

    others, threads = runners(), threading.active_count()
    closed, dropped = Engine(tiny_model), Engine(tiny_model)
    ours = runners() - others
    assert len(ours) >= 2
    assert json.dumps(closed.transcribe(SPEECH).as_dict()) == json.dumps(dropped.transcribe(SPEECH).as_dict())
    closed.close()
    del dropped
    assert not ours
    assert threading.active_count() == threads
    with pytest.raises(EarfulError, match="closed"):
        closed.transcribe(SPEECH)
