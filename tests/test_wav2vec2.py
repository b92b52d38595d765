"""wav2vec2 against transformers, in both of its forms, and from the folders that training leaves."""

import json
import shutil
from itertools import groupby

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file
from transformers import AutoProcessor, Wav2Vec2ForCTC

from earful import Engine, SetupError
from earful.audio.samples import RATE
from earful.engine.startup import load_network
from earful.kernels.backend import Backend
from earful.kernels.onednn import fast_precisions
from earful.models.catalog import open_model
from tests.support.batches import packing_of
from tests.support.speech import SPEECH, WAV2VEC2
from tests.support.tiny_model import save_tiny_wav2vec2

LAYER_NORM_FORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def logits_of(reference, clip):
    with torch.no_grad():
        return reference(torch.tensor((clip - clip.mean()) / np.sqrt(clip.var() + 1e-7))[None]).logits[0]


@pytest.mark.parametrize("form", [{"conv_bias": True}, LAYER_NORM_FORM], ids=["group norm", "layer norm"])
def test_the_packed_network_equals_the_reference_on_each_clip_alone(tmp_path, form):
    reference = Wav2Vec2ForCTC.from_pretrained(save_tiny_wav2vec2(tmp_path, **form)).eval()
    clips = [(n + 1) * SPEECH[4000 * n :][: 16_070 + 107 * n] + n for n in range(4)] + [SPEECH, SPEECH[5000:5800]]
    for onednn in {False, bool(fast_precisions())}:
        network = load_network(open_model(str(tmp_path)), Backend(torch.device("cpu"), "fp32", onednn))
        packing = packing_of([len(clip) for clip in clips], 7, geometry=network.geometry)
        packed = network.encode(torch.from_numpy(np.concatenate(clips)), packing)
        for clip, place in zip(clips, packing.clips, strict=False):
            found = packed[place.first_row :][: place.steps]
            torch.testing.assert_close(found, logits_of(reference, clip), atol=2e-3, rtol=0)


@pytest.mark.parametrize("letters", ["abcdefgh", "ab你好世界。ก"])
def test_a_trainers_checkpoint_finds_the_references_text(tmp_path, letters):
    """Its tokenizer is a folder up, and its weights in PyTorch's own format."""
    reference = Wav2Vec2ForCTC.from_pretrained(save_tiny_wav2vec2(tmp_path, letters, **LAYER_NORM_FORM)).eval()
    (folder := tmp_path / "checkpoint-500").mkdir()
    shutil.copy(tmp_path / "config.json", folder)
    with pytest.raises(SetupError, match=r"lacks model\.safetensors"):
        Engine(folder)  # and does not take the last weights from above
    torch.save(load_file(tmp_path / "model.safetensors"), folder / "pytorch_model.bin")
    clips = [SPEECH[:30_000], SPEECH[50_000:57_000]]
    with Engine(folder, precision="fp32", language="th") as engine:
        for clip, result in zip(clips, engine.transcribe(clips), strict=True):
            best = [token for token, _ in groupby(logits_of(reference, clip).argmax(1).tolist())]
            expected = "".join([*letters, " ", "", ""][token] for token in best)
            assert (result.text, result.language) == (" ".join(expected.split()), "th")
            assert len(result.text) > 5


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"architectures": ["Wav2Vec2ForPreTraining"]}, "not been fine-tuned"), ({"adapter_attn_dim": 16}, "adapter")],
)
def test_a_model_that_would_run_wrongly_is_refused(tmp_path, change, reason):
    config = save_tiny_wav2vec2(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SetupError, match=reason):
        Engine(tmp_path)


def test_fp32_transcripts_equal_transformers(quick):
    clips = [soundfile.read(path, dtype="float32")[0] for path in list(quick)[::7]]
    processor, reference = AutoProcessor.from_pretrained(WAV2VEC2), Wav2Vec2ForCTC.from_pretrained(WAV2VEC2).eval()
    with Engine(WAV2VEC2, precision="fp32") as engine:
        for clip, result in zip(clips, engine.transcribe(clips), strict=True):
            assert result.text == processor.decode(logits_of(reference, clip).argmax(1))


def test_the_default_precision_ignores_batch_mates_and_has_parakeets_times(wav2vec2, engine):
    clips = [SPEECH, SPEECH[:40_000], np.zeros(RATE, np.float32), SPEECH[:399], SPEECH[90_000:] / 100]
    batched = wav2vec2.transcribe(clips)
    assert [wav2vec2.transcribe(clip).words for clip in clips] == [result.words for result in batched]
    assert "TURNS SPEECH INTO TEXT" in batched[0].text and batched[2].text == "" and "too short" in batched[3].error
    ours, theirs = (
        {word.word.lower(): word.start for word in it.words} for it in (batched[0], engine.transcribe(SPEECH))
    )
    for word in ("turns", "judge", "huge", "quickly"):
        assert ours[word] == pytest.approx(theirs[word], abs=0.3)
