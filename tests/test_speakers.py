"""Speaker embeddings in the library: against the reference, with silence, and from other checkpoints."""

import json
import os
import random

import numpy as np
import pytest
import soundfile
import torch
from torchaudio.compliance import kaldi

from earful import AudioError, Embedding, Engine, SetupError
from earful.audio.samples import EXAMPLE_CLIP, RATE
from earful.models.campplus.finding import find_checkpoint
from earful.models.catalog import open_speaker_model
from earful.models.listening import Heard
from earful.options import DEFAULT_SPEAKER_MODEL, CallOptions
from tests.support.processes import earful
from tests.support.speaker_hub import hub, speakerlab_on_path
from tests.support.speech import SPEECH, encoded

pytestmark = pytest.mark.usefixtures("speaker_checkpoint")

CLIPS = [SPEECH[3000 * n :][: 31_900 + 161 * n] for n in range(5)] + [SPEECH, SPEECH[20_000:28_000]]
"""Odd and even numbers of frames, on either side of a whole segment."""


@pytest.fixture(scope="module")
def reference(downloads, speaker_checkpoint):
    speakerlab_on_path(downloads)
    from speakerlab.models.campplus.DTDNN import CAMPPlus

    network = CAMPPlus(80, 192).eval().requires_grad_(False)
    network.load_state_dict(torch.load(speaker_checkpoint, weights_only=True))

    def embed(clip, scale=1, window="povey"):
        features = kaldi.fbank(torch.tensor(clip)[None] * scale, num_mel_bins=80, window_type=window)
        return Embedding("", embedding=network((features - features.mean(0))[None])[0].numpy())

    return embed


def noise(seconds, level):
    return np.random.default_rng(0).normal(0, level, int(seconds * RATE)).astype(np.float32)


def test_fp32_equals_the_reference_on_each_clip_alone(reference):
    with Engine(task="embed", precision="fp32", remove_silence=False) as engine:
        for clip, result in zip(CLIPS, engine.embed(CLIPS), strict=True):
            np.testing.assert_allclose(result.embedding, reference(clip).embedding, atol=0.002)


def test_the_default_precision_is_close_and_ignores_batch_mates(engine, reference, quick):
    clips = [soundfile.read(path, dtype="float32")[0] for path in random.Random(0).sample(list(quick), 12)]
    for clip, result in zip(clips, engine.embed(clips, remove_silence=False), strict=True):
        assert result.similarity(reference(clip)) > 0.999
        assert result.similarity(engine.embed(clip, remove_silence=False)) > 0.99999


def test_long_silences_are_left_out(engine):
    half = len(SPEECH) // 2
    quiet = np.concatenate([noise(4, 0), SPEECH[:half], noise(30, 0.001), SPEECH[half:], noise(2, 0.02)])
    plain, padded = engine.embed([SPEECH, quiet])
    assert padded.duration == len(quiet) / RATE
    assert padded.speech_duration == pytest.approx(plain.speech_duration, abs=1.2)
    assert padded.similarity(plain) > 0.98 > engine.embed(quiet, remove_silence=False).similarity(plain)


def test_too_little_speech_is_an_error_that_costs_no_other_clip(engine):
    time = np.arange(4 * RATE) / RATE
    beeps = 0.2 * np.sin(4379 * time) * (time % 0.5 < 0.3)
    word = np.concatenate([noise(2, 0.001), SPEECH[16_000:19_000], noise(2, 0.001)])
    *bad, unreadable, good = engine.embed([noise(3, 0), noise(3, 0.1), beeps, word, SPEECH[:7000], b"text", SPEECH])
    assert all("too little speech" in result.error and result.embedding is None for result in bad)
    assert "decoded" in unreadable.error
    np.testing.assert_allclose(good.embedding, engine.embed(EXAMPLE_CLIP).embedding, atol=0.02)
    assert "too little speech" in engine.embed(noise(3, 0), remove_silence=False).error
    with pytest.raises(AudioError, match="too little speech"):
        good.similarity(bad[0])
    with pytest.raises(SetupError, match="one embedding"):
        engine.embed(SPEECH, channels="split")


def test_a_recording_just_over_the_limit_is_pooled_from_even_pieces(engine):
    under, over = engine.embed([np.resize(SPEECH, 100 * RATE), np.resize(SPEECH, 100 * RATE + 800)])
    assert over.speech_duration == pytest.approx(100, abs=0.1)
    assert over.similarity(under) > 0.998


@pytest.mark.parametrize("cuts", [[1], [100, 103, 250]])
def test_pieces_merge_into_the_statistics_of_all_their_rows(speaker_checkpoint, cuts):
    def embed(parts):
        lines = [np.concatenate([[len(rows)], rows.mean(0), rows.var(0) * len(rows)]) for rows in parts]
        model = open_speaker_model(str(speaker_checkpoint))
        return model.assemble("", [Heard(0, 1, 0, line) for line in lines], (), CallOptions()).embedding

    rows = np.random.default_rng(0).random((300, 512)) + np.linspace(0, 2, 300)[:, None]
    np.testing.assert_allclose(embed(np.split(rows, cuts)), embed([rows]), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("sign", ["classifier", "config"])
def test_a_wespeaker_folder_gets_wespeakers_features(speaker_checkpoint, reference, tmp_path, sign):
    weights = torch.load(speaker_checkpoint, weights_only=True)
    if sign == "config":
        (tmp_path / "config.yaml").write_text("model: CAMPPlus\nmodel_args:\n  pooling_func: TSTP\n")
    else:
        weights["projection.weight"] = torch.zeros(5, 192)
    torch.save(weights, tmp_path / "avg_model.pt")
    (tmp_path / "model_0.pt").touch()
    with Engine(speaker_model=tmp_path, precision="fp32") as engine:
        result = engine.embed(CLIPS[0], remove_silence=False)
    assert result.similarity(reference(CLIPS[0], 2**15, "hamming")) > 0.99999 > result.similarity(reference(CLIPS[0]))


class _MakesFolder(str):
    def __reduce__(self):
        return os.mkdir, (str(self),)


def test_an_unusable_checkpoint_gets_one_line_and_is_never_run(speaker_checkpoint, tmp_path):
    torch.save({"weight": _MakesFolder(tmp_path / "ran")}, tmp_path / "code.pt")
    torch.save({"layer.weight": torch.zeros(1)}, tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes(speaker_checkpoint.read_bytes()[:100_000])
    (tmp_path / "text.pt").write_text("version https://git-lfs")
    (tmp_path / "empty.pt").touch()
    causes = {"code.pt": "more than weights", "other.pt": "not a CAM", "gone.pt": "no such file", ".": "several"}
    for name, cause in (causes | dict.fromkeys(["cut.pt", "text.pt", "empty.pt"], "damaged")).items():
        with pytest.raises(SetupError, match=cause) as refusal:
            Engine(speaker_model=tmp_path / name)
        assert "\n" not in str(refusal.value)
    assert not (tmp_path / "ran").exists()


def test_the_download_is_checked_and_cached(speaker_checkpoint, tmp_path, monkeypatch):
    whole = speaker_checkpoint.read_bytes()
    answers = [(whole[:-1] + b"x", None), (whole[:1000], len(whole)), (whole, None), (whole, None)]
    monkeypatch.setenv("EARFUL_CACHE", str(tmp_path))
    with hub(lambda: answers.pop(0)) as address:
        monkeypatch.setenv("MODELSCOPE_ENDPOINT", address)
        for cause in ("SHA-256 differs", "cut short"):
            with pytest.raises(SetupError, match=cause):
                find_checkpoint(DEFAULT_SPEAKER_MODEL)
            assert not [path for path in tmp_path.rglob("*") if path.is_file()]
        cached = find_checkpoint(DEFAULT_SPEAKER_MODEL)
        assert (find_checkpoint(DEFAULT_SPEAKER_MODEL), len(answers)) == (cached, 1)
        cached.write_bytes(b"spoilt")
        assert find_checkpoint(DEFAULT_SPEAKER_MODEL).read_bytes() == whole


def test_a_failed_download_names_the_option_and_never_stops_transcription(tmp_path, tiny_model):
    env = os.environ | {"MODELSCOPE_ENDPOINT": "http://127.0.0.1:1", "EARFUL_CACHE": str(tmp_path)}
    done = earful("embed", EXAMPLE_CLIP, env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--speaker-model" in done.stderr and "Traceback" not in done.stderr
    assert earful("transcribe", EXAMPLE_CLIP, "--model", tiny_model, env=env).returncode == 0


def test_the_commands(engine, tmp_path):
    (deeper := tmp_path / "deeper.wav").write_bytes(encoded(SPEECH, 10_000))
    done = earful("embed", EXAMPLE_CLIP, tmp_path / "missing.wav")
    good, bad = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    expected = engine.embed(EXAMPLE_CLIP).as_dict()
    assert good == expected | {"embedding": pytest.approx(expected["embedding"], abs=1e-4)}
    assert (bad["embedding"], "No such file" in bad["error"]) == (None, True)
    assert earful("verify", EXAMPLE_CLIP, EXAMPLE_CLIP).stdout.startswith("1.0000 same speaker")
    verdict = json.loads(earful("verify", EXAMPLE_CLIP, deeper, "--json").stdout)
    assert verdict["similarity"] == pytest.approx(Embedding.similarity(*engine.embed([EXAMPLE_CLIP, deeper])), abs=1e-4)
    assert verdict["same_speaker"] is False
