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
from earful.kernels.suite import TWINS
from earful.models.catalog import open_model
from earful.models.listening import Run
from tests.support.batches import DEVICE
from tests.support.speech import SPEECH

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
        runner.launch([Run(clip, 0) for clip in clips[first::3]], clips[first::3])
    return [tokens for _ in range(3) for _, tokens in runner.finish()]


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


@pytest.mark.parametrize(("card", "precision"), [("H100", "bf16"), ("H100", "fp8"), ("L4", "bf16")])
def test_the_default_model_compiles_and_fits(card, precision):
    from tests.support.compile_kernels import CARDS

    command = [sys.executable, "-m", "tests.support.compile_kernels", card, precision]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}, text=True)
    kernels = [json.loads(line) for line in output.splitlines()]
    assert {"_attend", "_stem", "_linear", "_advance"} <= {kernel["kernel"] for kernel in kernels}
    assert ("_linear_tma" in {kernel["kernel"] for kernel in kernels}) == CARDS[card].has_tma
    assert max(kernel["shared"] for kernel in kernels) <= CARDS[card].shared_bytes
