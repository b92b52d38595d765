"""The GPU path as a whole: lanes, graphs, the start-up check and its fallback.

Without a GPU it runs on the CPU, with interpreted kernels and recorded graphs.
"""

import dataclasses
import json
import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from earful import SetupError
from earful.engine import startup
from earful.engine.runner import Runner
from earful.kernels.backend import Backend
from earful.kernels.plan import Plan
from earful.kernels.suite import TWINS, triton_kernels
from earful.models.catalog import open_model
from earful.models.listening import Run
from earful.options import DEFAULT_MODEL, EngineOptions
from earful.search.keywords import compile_keywords
from tests.support.batches import DEVICE
from tests.support.language_models import ARPA
from tests.support.speech import SPEECH, WAV2VEC2, WHISPER
from tests.support.tiny_model import save_tiny_wav2vec2

pytest.importorskip("triton")

PLAN = Plan(row_sizes=(32, 48), budget=48, slot_sizes=(1, 3), lanes=3, steps_per_launch=2, steps_per_row=0.3)
CLIPS = [SPEECH[start:][:length] for start, length in [(0, 30000), (9000, 5000), (40000, 21111), (70000, 9000)]]


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    if DEVICE.type == "cpu":
        from tests.support.recorded_graph import RecordedGraph

        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)


@torch.inference_mode()
def start(folder, precision="fp16"):
    model, backend = open_model(str(folder)), Backend(DEVICE, precision)
    return startup.start_pipelined(model, startup.load_network(model, backend), backend, PLAN), backend


@torch.inference_mode()
def transcribe(runner, clips):
    """Three batches under way at once, as on a GPU."""
    for first in range(3):
        runner.launch([Run(clip, (0, None)) for clip in clips[first::3]], clips[first::3])
    return [found.tokens for _ in range(3) for _, found in runner.finish()]


def assert_as_on_the_cpu(runner, folder):
    backend = Backend(torch.device("cpu"), "fp32")
    reference = Runner(startup.load_network(open_model(str(folder)), backend), backend, PLAN)
    found, expected = (
        np.concatenate(transcribe(each, CLIPS) + transcribe(each, CLIPS[::-1])) for each in (runner, reference)
    )
    assert len(expected) > 20
    np.testing.assert_array_equal(found[:, :3], expected[:, :3])
    np.testing.assert_allclose(found[:, 3], expected[:, 3], atol=0.02)


def test_kernels_in_graphs_find_the_same_tokens_and_capture_nothing_later(tiny_model, monkeypatch):
    runner, backend = start(tiny_model)
    assert backend.kernels is not TWINS
    monkeypatch.setattr(torch.cuda, "CUDAGraph", None)
    backend.kernels = None  # From here on, only the graphs can launch anything.
    assert_as_on_the_cpu(runner, tiny_model)


@torch.inference_mode()
def test_wav2vec2_starts_on_kernels_in_graphs(tmp_path, monkeypatch):
    model, plan = open_model(str(save_tiny_wav2vec2(tmp_path))), dataclasses.replace(PLAN, row_sizes=(48,))
    backends = Backend(DEVICE, "fp16"), Backend(torch.device("cpu"), "fp32")
    runner = startup.start_pipelined(model, startup.load_network(model, backends[0]), backends[0], plan)
    assert backends[0].kernels is not TWINS
    backends[0].kernels = None
    runs = [Run(CLIPS[1], None), Run(CLIPS[3], None)]
    found, expected = runner.run(runs), Runner(startup.load_network(model, backends[1]), backends[1], plan).run(runs)
    np.testing.assert_allclose(*(np.concatenate([it.tokens for it in each]) for each in (found, expected)), atol=0.02)


@pytest.mark.parametrize(("family", "beam"), [("parakeet", 1), ("parakeet", 3), ("wav2vec2", 3)])
@torch.inference_mode()
def test_searches_with_scorers_run_in_graphs(tiny_model, tmp_path, family, beam):
    model = open_model(str(tiny_model if family == "parakeet" else save_tiny_wav2vec2(tmp_path)))
    (tmp_path / "lm").write_text(ARPA)
    options = EngineOptions(beam=beam, lm=tmp_path / "lm" if family == "wav2vec2" else None)
    plan, runners = dataclasses.replace(PLAN, row_sizes=(64,)), []
    for backend in (Backend(DEVICE, "fp32"), Backend(torch.device("cpu"), "fp32")):
        runners.append(Runner(startup.load_network(model, backend, options), backend, plan))
    runners[0].capture(encoder=False)
    for phrases in (["t3t4", "abc"], ["t7t8", "cafe"], []):
        keywords = compile_keywords(tuple(phrases), model.letters, 9.0) if phrases else None
        runs = [Run(CLIPS[n], it if family == "wav2vec2" else (0, it)) for n, it in [(1, None), (3, keywords)]]
        found, expected = (
            np.concatenate([it for each in runner.run(runs) for it in each.every_text()]) for runner in runners
        )
        np.testing.assert_allclose(found, expected, atol=0.001)


@torch.inference_mode()
def test_whispers_graphs_take_new_clips_while_others_are_under_way(tiny_whisper):
    model, kernels = (
        open_model(str(tiny_whisper)),
        dataclasses.replace(TWINS, attend_cache=triton_kernels().attend_cache),
    )
    backend, plan = Backend(DEVICE, "fp32", kernels=kernels), Plan((1500, 3000), 3000, (1,), 2, 4, 0)
    runner = Runner(startup.load_network(model, backend), backend, plan)
    runner.capture(encoder=False)
    backend.kernels = dataclasses.replace(TWINS, attend_cache=None)  # Only the graphs can run the decoder.
    settings = [(None, "a long prompt"), ("de", "short"), (None, "another long one"), ("en", "and the last")]
    guides = [model._vocabulary.prompting(language, False, prompt, True) for language, prompt in settings]
    guides[1:3] = [
        it._replace(keywords=compile_keywords((f"k{n}o",), model.letters, 2.0)) for n, it in enumerate(guides[1:3])
    ]
    runs, found = list(map(Run, CLIPS, guides)), {}
    for numbers in ([0, 1], [2], [3]):
        runner.launch([runs[number] for number in numbers], numbers)
        found.update(runner.finish())
    while runner.is_paused:
        runner.launch((), ())
        found.update(runner.finish())
    backend = Backend(torch.device("cpu"), "fp32")
    reference = Runner(startup.load_network(model, backend), backend, plan)
    for number, run in enumerate(runs):
        (expected,) = reference.run([run])
        assert found[number].prefix == expected.prefix and len(set(expected.tokens[:, 0])) > 2
        np.testing.assert_allclose(found[number].tokens, expected.tokens, atol=0.001)


def fail_to_compile(*_):
    raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")


def wrong_norm(*arguments):
    return TWINS.layer_norm(*arguments).roll(1, 0)


@pytest.mark.parametrize(("norm", "reason"), [(fail_to_compile, "C compiler"), (wrong_norm, "does not agree")])
def test_the_twins_take_over_with_one_line(tiny_model, monkeypatch, caplog, norm, reason):
    monkeypatch.setattr(startup, "triton_kernels", lambda: dataclasses.replace(TWINS, layer_norm=norm))
    with caplog.at_level(logging.WARNING):
        runner, backend = start(tiny_model)
    (line,) = caplog.text.splitlines()
    assert reason in line
    assert backend.kernels is TWINS
    assert_as_on_the_cpu(runner, tiny_model)


def test_fp8_is_refused_without_triton(tiny_model, monkeypatch):
    monkeypatch.setattr(startup, "triton_kernels", fail_to_compile)
    with pytest.raises(SetupError, match="fp8 needs Triton"):
        start(tiny_model, "fp8")


def compiled_for(card, precision, *models):
    from tests.support.compile_kernels import CARDS

    command = [sys.executable, "-m", "tests.support.compile_kernels", card, precision, *map(str, models)]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}, text=True)
    kernels = [json.loads(line) for line in output.splitlines()]
    assert max(kernel["shared"] for kernel in kernels) <= CARDS[card].shared_bytes
    return {kernel["kernel"] for kernel in kernels}


@pytest.mark.parametrize(("card", "precision"), [("H100", "bf16"), ("H100", "fp8"), ("L4", "bf16")])
def test_the_default_model_compiles_and_fits(card, precision):
    kernels = compiled_for(card, precision, DEFAULT_MODEL)
    assert {"_attend", "_stem", "_linear", "_advance"} <= kernels
    assert ("_linear_tma" in kernels) == (card == "H100")


def test_the_other_families_compile_and_fit(speaker_checkpoint):
    kernels = compiled_for("H100", "bf16", WHISPER, WAV2VEC2, speaker_checkpoint)
    assert {"_attend_plain", "_attend_cache", "_first_layer", "_convolve", "_gate_tiles", "_pool_statistics"} <= kernels
