"""Finding models, choosing devices and precisions, and keeping the int8 weights."""

import json
import logging
import os
import platform
import shutil
import subprocess
import sys

import pytest
import torch

from earful import Engine, SetupError
from earful.engine import hardware
from earful.kernels.card import H100, Card
from earful.options import DEFAULT_MODEL
from tests.support.speech import SPEECH, SPOKEN, plain

needs_int8 = pytest.mark.skipif("int8" not in hardware.cpu_precisions(), reason="this processor has no int8 path")


@pytest.fixture
def model_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "lacks tokenizer.json"),
        (lambda folder: (folder / "config.json").write_text("{"), DEFAULT_MODEL),
        (lambda folder: os.truncate(folder / "model.safetensors", 20_000), "damaged"),
        (lambda folder: edit_config(folder, lambda c: c.update(model_type="bert")), f"bert.*{DEFAULT_MODEL}"),
        (lambda folder: edit_config(folder, lambda c: c.pop("durations")), "lacks 'durations'"),
        (lambda folder: edit_config(folder, lambda c: c["encoder_config"].update(hidden_act="gelu")), "gelu"),
        (lambda folder: edit_config(folder, lambda c: c["encoder_config"].update(num_hidden_layers=3)), "layers.2"),
    ],
)
def test_an_unusable_model_gets_one_line(model_copy, spoil, reason):
    spoil(model_copy)
    with pytest.raises(SetupError, match=reason) as refusal:
        Engine(model_copy)
    assert "\n" not in str(refusal.value)


def test_a_misspelt_setting_is_refused_with_the_real_ones():
    with pytest.raises(SetupError, match=r"no such setting.*precision"):
        Engine(percision="fp32")


def test_precisions_follow_the_card():
    assert hardware.gpu_precisions(H100) == ["bf16", "fp16", "fp32", "fp8"]
    assert hardware.gpu_precisions(Card("A100", (8, 0), 108, 163 << 10)) == ["bf16", "fp16", "fp32"]
    assert hardware.gpu_precisions(Card("T4", (7, 5), 40, 64 << 10)) == ["fp16", "fp32"]


def test_a_gpu_that_torch_cannot_use_is_never_passed_over_in_silence(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 470.82'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SetupError, match=r"Tesla T4, driver 470\.82.*Install a torch build.*--device cpu"):
        hardware.choose_device("auto")
    assert hardware.choose_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.choose_device("auto").type == "cpu"


def test_a_card_that_torch_was_not_built_for_gets_the_fix(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand much more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    monkeypatch.setattr(hardware, "card_of", lambda _: Card("GTX 1080", (6, 1), 20, 48 << 10))
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(SetupError, match=r"GTX 1080 \(sm_61.*no kernel image.*Install a torch build"):
        hardware.choose_device("auto")


@needs_int8
def test_int8_weights_are_made_once_and_again_if_damaged_or_stale(model_copy, tmp_path, monkeypatch, caplog):
    def run():
        caplog.clear()
        with caplog.at_level(logging.INFO), Engine(model_copy, device="cpu", precision="int8") as engine:
            return "Converting" in caplog.text, engine.transcribe(SPEECH).words

    monkeypatch.setenv("EARFUL_CACHE", str(tmp_path / "cache"))
    converted, words = run()
    assert converted and words
    assert run() == (False, words)
    (stored,) = (tmp_path / "cache").iterdir()
    os.truncate(stored, stored.stat().st_size // 2)
    assert run() == (True, words)
    os.utime(model_copy / "model.safetensors", (0, 0))
    assert run() == (True, words)
    monkeypatch.setenv("EARFUL_CACHE", str(stored / "not a folder"))
    assert run() == (True, words)
    assert "Cannot keep the int8 model" in caplog.text


@pytest.mark.skipif(platform.machine() != "x86_64", reason="limits an x86 processor")
def test_a_processor_without_avx512_or_vnni_transcribes():
    from earful.audio.samples import EXAMPLE_CLIP

    limits = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    command = [sys.executable, "-m", "earful", "transcribe", "--device", "cpu", EXAMPLE_CLIP]
    assert plain(subprocess.check_output(command, env=os.environ | limits, text=True)) == SPOKEN


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="limits an AVX-512 processor")
def test_without_vnni_an_avx512_processor_packs_its_weights_only_once():
    script = (
        "import torch; from earful.kernels.int8 import *; "
        "product = Int8Linear(quantize(torch.randn(512, 512), torch.zeros(512), None), 'none', False); "
        "print('Ready', flush=True); [product(torch.randn(rows, 512)) for rows in (1, 32, 128, 500)]"
    )
    limits = {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE", "ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output([sys.executable, "-c", script], env=os.environ | limits, text=True).split("Ready")[1]
    assert log.count(",exec,") == 4 and "reorder" not in log


@pytest.mark.parametrize("precision", hardware.cpu_precisions()[1:])
def test_each_other_cpu_precision_transcribes(precision):
    with Engine(device="cpu", precision=precision) as engine:
        assert plain(engine.transcribe(SPEECH).text) == SPOKEN
