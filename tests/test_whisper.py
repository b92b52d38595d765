"""Whisper against transformers, and its guards, languages, prompts and word times."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoProcessor, WhisperForConditionalGeneration

from earful import Engine, SetupError
from earful.audio.decode import decode
from earful.audio.samples import RATE
from earful.audio.sources import Reading
from earful.engine.prepare import Prepared
from earful.engine.runner import Runner
from earful.formats.files import render
from earful.live import LiveTranscriber
from earful.models.catalog import open_model
from earful.search import attention
from earful.search.alignment import boundaries
from earful.search.loops import before_loop
from earful.spacing import joined
from tests.support.speech import CALL, SPEECH, WHISPER, noises, plain

SHORT = SPEECH[:40_000]


def voices(data, language, count):
    paths = sorted((data / "common-voice" / language / "clips").iterdir())[:count]
    return [np.concatenate(list(decode(path, Reading())))[:, 0] for path in paths]


def transformers_texts(name, calls):
    processor, model = AutoProcessor.from_pretrained(name), WhisperForConditionalGeneration.from_pretrained(name)
    for clip, settings in calls:
        features = processor(clip.copy(), sampling_rate=RATE, return_tensors="pt").input_features
        given = {"language": settings.get("language"), "task": "translate" if settings.get("translate") else None}
        if "prompt" in settings:
            given["prompt_ids"] = processor.get_prompt_ids(settings["prompt"], return_tensors="pt")
        yield processor.batch_decode(model.generate(features, **given), skip_special_tokens=True)[0].strip()


def test_fp32_equals_transformers_with_different_settings_in_shared_batches(data):
    german, japanese, chinese = (voices(data, language, 1)[0] for language in ("de", "ja", "zh-CN"))
    calls = [
        (SPEECH, {}),
        (SHORT, {"language": "en", "prompt": "Earful is a program. " * 16}),
        (german, {"translate": True}),
        (german, {"language": "de", "prompt": "Schöne Grüße"}),
        (japanese, {}),
        (chinese, {"language": "zh", "word_times": False}),
    ]
    with Engine(WHISPER, precision="fp32", threads=1) as engine, ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(lambda call: engine.transcribe(call[0], **call[1]), calls))
    assert [result.text for result in results] == list(transformers_texts(WHISPER, calls))
    assert [result.language for result in results] == ["en", "en", "de", "de", "ja", "zh"]
    assert len(results[4].words) > 4 and joined([word.word for word in results[4].words]) == results[4].text
    assert results[4].text in render(results[4], "srt").replace("\n", "")


def test_the_default_precision_drops_no_words(data):
    """Base has channels that are quiet in speech and huge in its padding, which int8's calibration has to see."""
    clips = [next((data / "librispeech").rglob(f"{name}.flac")) for name in ("5338-24615-0003", "700-122866-0025")]
    with Engine("openai/whisper-base", language="en", word_times=False) as engine:
        first, second = (plain(result.text) for result in engine.transcribe(clips))
    assert "only thrown out for consideration" in first and "if she knew anything about" in second


def test_an_english_only_model_equals_transformers_and_refuses_the_rest():
    with Engine(f"{WHISPER}.en", precision="fp32") as engine:
        result = engine.transcribe(SHORT)
        assert [result.text, result.language] == [*transformers_texts(f"{WHISPER}.en", [(SHORT, {})]), "en"]
        for settings, reason in [({"language": "de"}, "knows only en"), ({"translate": True}, "cannot translate")]:
            with pytest.raises(SetupError, match=reason):
                engine.transcribe(SHORT, **settings)


def test_a_cut_down_decoder_cannot_translate_and_parakeet_takes_no_prompt(tiny_whisper, tiny_model):
    with pytest.raises(SetupError, match="cannot translate"):
        Engine(tiny_whisper, translate=True)
    with pytest.raises(SetupError, match="prompt"):
        Engine(tiny_model, prompt="Earful")


def test_a_fine_tuned_folder_in_shards_keeps_its_language(whisper, tmp_path):
    WhisperForConditionalGeneration.from_pretrained(WHISPER).save_pretrained(tmp_path, max_shard_size="60MB")
    (tmp_path / "generation_config.json").write_text(json.dumps({"language": "German"}))
    tokenizer = json.loads(next(it for it in open_model(WHISPER).files if it.name == "tokenizer.json").read_text())
    merges = (merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"])
    (tmp_path / "merges.txt").write_text("\n".join(["#version: 0.2", *merges]))
    (tmp_path / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    (tmp_path / "added_tokens.json").write_text(
        json.dumps({it["content"]: it["id"] for it in tokenizer["added_tokens"]})
    )
    with Engine(tmp_path, precision="fp32") as engine:
        assert engine.transcribe(SHORT).language == "de"
        result = engine.transcribe(SHORT, language="english", prompt="Earful <|endoftext|>")
        assert "into text" in result.text and result.words[-1].end > 1.5
    shutil.rmtree(tmp_path)


def test_batching_and_word_times_change_no_text(whisper, monkeypatch):
    clips = [SPEECH[9000 * number :][: 30_000 + 5000 * number] for number in range(10)]
    batched = whisper.transcribe(clips)
    assert [whisper.transcribe(clip).words for clip in clips[::3]] == [result.words for result in batched[::3]]
    monkeypatch.setattr(attention, "affinities", None)
    bare = whisper.transcribe(clips[:3], word_times=False)
    assert [(result.text, result.words) for result in bare] == [(result.text, ()) for result in batched[:3]]


def test_word_times_are_close_to_parakeets(whisper, engine):
    clip = np.concatenate([np.zeros(4 * RATE), SPEECH[:40_000], np.zeros(3 * RATE), SPEECH[40_000:]])
    ours, theirs = ({plain(word.word): word for word in each.transcribe(clip).words} for each in (whisper, engine))
    for word in ("turns", "text", "judge", "recording", "huge", "appear"):
        assert ours[word][1:3] == pytest.approx(theirs[word][1:3], abs=0.4)


def test_silence_noise_and_tones_give_no_text(whisper):
    results = whisper.transcribe([*noises(), np.zeros(70 * RATE, np.float32)])
    assert {(each.text, each.language, each.warnings, each.error) for each in results} == {("", None, (), None)}


def spoil(monkeypatch, change):
    finish = Runner.finish
    monkeypatch.setattr(
        Runner, "finish", lambda runner: [(task, change(task, found)) for task, found in finish(runner)]
    )


@pytest.mark.parametrize("is_whole", [False, True], ids=["looping", "ending early"])
def test_a_piece_that_goes_wrong_is_heard_again_in_halves(whisper, monkeypatch, is_whole):
    def change(task, found):
        return (
            found._replace(tokens=found.tokens[:3], is_whole=is_whole) if len(task.need.samples) > 9 * RATE else found
        )

    spoil(monkeypatch, change)
    result, mate = whisper.transcribe([SPEECH, SHORT])
    assert "into text" in mate.text and "into text" in result.text and not result.warnings
    assert (plain(result.words[-1].word), result.words[-1].end) == ("appear", pytest.approx(11.2, abs=0.4))


def test_a_loop_that_stays_is_cut_and_reported(whisper, monkeypatch):
    spoil(monkeypatch, lambda _, found: found._replace(is_whole=False))
    assert "repeat itself" in whisper.transcribe(SHORT).warnings[0]


def test_the_search_gives_up_a_real_loop_early(whisper, monkeypatch):
    lengths = []
    monkeypatch.setattr(attention, "before_loop", lambda text: lengths.append(len(text)) or before_loop(text))
    result = whisper.transcribe(np.tile(SPEECH[9000:19_000], 40), language="en")
    assert 32 <= max(lengths) <= 128 and result.text


def test_one_language_is_detected_for_a_recording_wherever_its_spans_are_cut(whisper, data):
    german = np.concatenate(voices(data, "de", 4))
    recording = np.concatenate([np.zeros(30 * RATE, np.float32), np.resize(german, 30 * RATE), np.tile(SPEECH, 3)])
    model, worker, options = whisper.parts("transcribe")
    spans = list(Prepared(recording, model, options, span=RATE))
    apart = [piece for span in reversed(spans) for piece in worker.submit(span).result()][::-1]
    assert [piece.language for piece in apart] == [None] + ["de"] * (len(spans) - 1)
    assert model.assemble("0", apart, (), options) == whisper.transcribe(recording)


def test_live(whisper):
    live = LiveTranscriber(whisper, prompt="Earful")
    finals = live.feed(CALL) + live.finish()
    assert {final.language for final in finals} == {"en"}
    assert plain(" ".join(final.text for final in finals)).count("judge the results for yourself") == 2


@given(st.lists(st.integers(0, 2), max_size=50), st.lists(st.integers(0, 9), min_size=1, max_size=20))
def test_a_loop_is_found_and_later_tokens_do_not_move_it(before, turn):
    tokens = np.array(before + turn * max(4, -(-32 // len(turn))))
    kept = before_loop(tokens)
    assert 0 < kept <= len(before) + len(turn)
    assert before_loop(np.append(tokens, [*turn, 77, 78])) == kept
    assert before_loop(np.array(list(range(100, 111)) * 3)) is None


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(1, 6))
def test_boundaries_are_the_best_of_all(seed, tokens, frames):
    def total(starts):
        return sum(line[a:b].sum() for line, a, b in zip(affinity, starts, [*starts[1:], frames], strict=True))

    affinity = np.random.default_rng(seed).normal(size=(tokens, frames))
    every = ([0, *cuts] for cuts in np.ndindex(*[frames + 1] * (tokens - 1)) if sorted(cuts) == list(cuts))
    found = boundaries(affinity).tolist()
    assert found == sorted(found) and total(found) == pytest.approx(max(map(total, every)))


@given(st.text(" ab,?«»é你好。「」ーกี้हि😀", max_size=30))
def test_words_join_into_exactly_the_text(text):
    model = open_model(WHISPER)
    ids = model._vocabulary._tokenizer.encode(text).ids
    words = model.speller.words(np.array([(id, 2 * at, 2, 1) for at, id in enumerate(ids)]).reshape(-1, 4), 0, 30, None)
    assert joined([word.word for word in words]) == " ".join(text.split())
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times)
