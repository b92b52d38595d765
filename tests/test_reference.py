"""Earful in fp32 against transformers, and its default precision on real speech."""

import random

import jiwer
import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoProcessor, ParakeetFeatureExtractor, ParakeetForTDT

from earful import Engine
from earful.engine.startup import load_network
from earful.kernels.backend import Backend
from earful.kernels.onednn import fast_precisions
from earful.models.catalog import open_model
from earful.options import DEFAULT_MODEL
from tests.support.batches import packing_of
from tests.support.speech import SPEECH, plain

pytestmark = pytest.mark.filterwarnings("ignore:Using the model-agnostic default")


def tiny_inputs(clip):
    return ParakeetFeatureExtractor(feature_size=80)(clip.copy(), sampling_rate=16_000, return_tensors="pt")


@pytest.mark.parametrize("onednn", [False, bool(fast_precisions())])
@torch.inference_mode()
def test_the_packed_encoder_equals_the_reference_on_each_clip_alone(tiny_model, onednn):
    reference = ParakeetForTDT.from_pretrained(tiny_model).eval()
    network = load_network(open_model(str(tiny_model)), Backend(torch.device("cpu"), "fp32", onednn))
    # Every remainder of frames in a row, with and without spare samples, and a clip of several tiles.
    clips = [SPEECH[4000 * number :][: 12_800 + 199 * number] for number in range(9)] + [SPEECH, SPEECH[5000:6600]]
    packing = packing_of([len(clip) for clip in clips], 7)
    packed = network.encode(torch.from_numpy(np.concatenate(clips)), packing)
    for clip, place in zip(clips, packing.clips, strict=False):
        expected = reference.get_audio_features(**tiny_inputs(clip)).pooler_output[0]
        torch.testing.assert_close(packed[place.first_row :][: place.rows], expected[: place.rows], atol=2e-3, rtol=0)


def test_a_model_of_other_sizes_finds_the_references_tokens(tiny_model, tiny_engine):
    reference = ParakeetForTDT.from_pretrained(tiny_model).eval()
    clips = [SPEECH[:30_000], SPEECH[50_000:57_000], SPEECH[100_000:]]
    for clip, result in zip(clips, tiny_engine.transcribe(clips), strict=True):
        tokens = reference.generate(**tiny_inputs(clip)).sequences[0].tolist()
        expected = "".join(f"t{token}" for token in tokens if token not in (0, reference.config.blank_token_id))
        assert result.text.replace(" ", "") == expected != ""


def test_fp32_transcripts_equal_transformers_alone_and_batched(quick):
    clips = [SPEECH.copy(), *(soundfile.read(path, dtype="float32")[0] for path in list(quick)[::6])]
    with Engine(precision="fp32") as engine:
        batched = [result.text for result in engine.transcribe(clips)]
        assert [engine.transcribe(clip).text for clip in clips[::4]] == batched[::4]
    processor, reference = AutoProcessor.from_pretrained(DEFAULT_MODEL), ParakeetForTDT.from_pretrained(DEFAULT_MODEL)
    for clip, text in zip(clips, batched, strict=True):
        tokens = reference.generate(**processor(clip, sampling_rate=16_000, return_tensors="pt")).sequences
        assert text == processor.batch_decode(tokens, skip_special_tokens=True)[0]


def test_the_default_precision_is_accurate_and_ignores_batch_mates(engine, quick):
    paths = random.Random(0).sample(list(quick), len(quick))
    batched = engine.transcribe(paths)
    assert jiwer.wer([plain(quick[path]) for path in paths], [plain(result.text) for result in batched]) < 0.04
    assert [engine.transcribe(path).text for path in paths[::3]] == [result.text for result in batched[::3]]
