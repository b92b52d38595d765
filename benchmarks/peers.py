"""Other tools on the same models, each at its best."""

import os
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.systems import Runnable, in_sorted_batches
from earful.audio.samples import RATE
from earful.machine import cache_folder, usable_cores
from earful.models.campplus.finding import find_checkpoint


def _fastest_device_and_type() -> tuple[str, str]:
    import torch

    from earful.kernels.onednn import has_bf16

    return ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "bfloat16" if has_bf16() else "float32")


def transformers(name: str, batch_size: int | None = None, dtype: str | None = None) -> tuple[str, Runnable]:
    """In batches of clips sorted by length. On a CPU, wav2vec2 is fastest clip by clip."""
    import torch
    import transformers as library

    device, fastest = _fastest_device_and_type()
    dtype = dtype or fastest
    library.logging.disable_progress_bar()
    library.logging.set_verbosity_error()
    warnings.filterwarnings("ignore", "Using the model-agnostic default")
    config, processor = library.AutoConfig.from_pretrained(name), library.AutoProcessor.from_pretrained(name)
    is_ctc = config.model_type == "wav2vec2"
    size = batch_size or (128 if device == "cuda" else 1 if is_ctc else 4)
    model = getattr(library, config.architectures[0]).from_pretrained(name, dtype=getattr(torch, dtype)).to(device)

    @torch.inference_mode()
    def transcribe(clips: list[np.ndarray]) -> list[str]:
        inputs = processor(clips, sampling_rate=RATE, return_tensors="pt", **{"padding": True} if is_ctc else {})
        inputs = inputs.to(device, model.dtype)
        if is_ctc:
            return processor.batch_decode(model(**inputs).logits.argmax(-1))
        found = model.generate(**inputs, **{"language": "en"} if config.model_type == "whisper" else {})
        return [
            text.strip()
            for text in processor.batch_decode(getattr(found, "sequences", found), skip_special_tokens=True)
        ]

    return f"transformers {dtype}, batch {size}", partial(in_sorted_batches, transcribe, size)


def onnx_asr(export: Path, batch_size: int = 4) -> tuple[str, Runnable]:
    """On the CPU, from a folder with Parakeet's fp32 export (pip install onnx onnx-asr onnxruntime).

    Only its products are put into int8, which is faster than converting the convolutions too.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx_asr as library
    from onnxruntime import SessionOptions
    from onnxruntime.quantization import quantize_dynamic

    for part in ("encoder", "decoder_joint"):
        if not (converted := export / f"{part}-model.products.onnx").exists():
            quantize_dynamic(export / f"{part}-model.onnx", converted, ["MatMul", "LSTM"], per_channel=True)
    session = SessionOptions()
    session.intra_op_num_threads = usable_cores()
    session.add_session_config_entry("session.force_spinning_stop", "1")  # Its sessions take turns on the cores.
    model = library.load_model(
        "nemo-conformer-tdt", export, quantization="products", sess_options=session, providers=["CPUExecutionProvider"]
    )
    return f"onnx-asr int8, batch {batch_size}", partial(in_sorted_batches, model.recognize, batch_size)


def nemo(archive: Path, batch_size: int | None = None) -> tuple[str, Runnable]:
    """From Parakeet's .nemo file (pip install 'nemo-toolkit[asr]'). It is called without its data loader."""
    os.environ.pop("RANK", None)  # With RANK=0 it turns its telemetry on.
    import torch
    from nemo.collections.asr.models import ASRModel
    from nemo.utils import logging

    logging.set_verbosity(logging.ERROR)
    device, dtype = _fastest_device_and_type()
    size, config = batch_size or (128 if device == "cuda" else 4), ASRModel.restore_from(archive, return_config=True)
    config.encoder.use_pytorch_sdpa = device == "cuda"
    model = ASRModel.restore_from(archive, config, device).to(getattr(torch, dtype)).eval()

    @torch.inference_mode()
    def transcribe(clips: list[np.ndarray]) -> list[str]:
        signal = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True).to(device)
        encoded = model(input_signal=signal, input_signal_length=torch.tensor(list(map(len, clips)), device=device))
        return [found.text for found in model.decoding.rnnt_decoder_predictions_tensor(*encoded)]

    return f"NeMo {dtype}, batch {size}", partial(in_sorted_batches, transcribe, size)


def faster_whisper(name: str, batch_size: int = 8) -> tuple[str, Runnable]:
    """Greedy, in English, with no timestamps (pip install faster-whisper). Clips are cut at 30 s."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    if not (folder := cache_folder() / "ctranslate2" / name.strip("/")).exists():
        converter = TransformersConverter(name, copy_files=["tokenizer.json", "preprocessor_config.json"])
        converter.convert(str(folder), quantization="int8")
    pipeline = BatchedInferencePipeline(WhisperModel(str(folder), compute_type="int8", cpu_threads=usable_cores()))

    def transcribe(clips: list[np.ndarray]) -> list[str]:
        """It batches only the parts of one recording."""
        ends = np.cumsum([len(clip) for clip in clips]) / RATE
        parts = [{"start": start, "end": end} for start, end in pairwise([0, *ends.tolist()])]
        segments, _ = pipeline.transcribe(
            np.concatenate(clips), "en", beam_size=1, temperature=0, clip_timestamps=parts, batch_size=batch_size
        )
        texts = [""] * len(clips)
        for segment in segments:
            texts[np.searchsorted(ends, (segment.start + segment.end) / 2)] += segment.text
        return texts

    return f"faster-whisper int8, batch {batch_size}", partial(in_sorted_batches, transcribe, batch_size)


def speakerlab(model: str, may_batch: bool = True) -> tuple[str, Runnable]:
    """Clip by clip, which alone is right. On a GPU it is timed at its fastest, in sorted and padded batches."""
    import torch
    from speakerlab.models.campplus.DTDNN import CAMPPlus
    from speakerlab.process.processor import FBank

    weights, bank = torch.load(find_checkpoint(model), "cpu", weights_only=True), FBank(80, RATE, mean_nor=True)
    network = CAMPPlus(80, len(weights["xvector.dense.linear.weight"])).eval().requires_grad_(False)
    network.load_state_dict(weights)
    batched = may_batch and torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if batched else ("cpu", torch.float32)
    network.to(device, dtype)

    def embed(clips: list[np.ndarray]) -> list[np.ndarray]:
        features = [bank(torch.from_numpy(clip).to(device)) for clip in clips]
        return list(network(torch.nn.utils.rnn.pad_sequence(features, True).to(dtype)).float().cpu().numpy())

    name = "speakerlab bf16, padded batches" if batched else "speakerlab fp32, clip by clip"
    return name, partial(in_sorted_batches, embed, 128 if batched else 1)
