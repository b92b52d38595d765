"""Choosing the device and the precision."""

import os
import shutil
import subprocess
import warnings

import torch

from earful.errors import SetupError
from earful.kernels.backend import Backend
from earful.kernels.card import Card, card_of
from earful.kernels.onednn import fast_precisions
from earful.options import EngineOptions

_8_BITS = ("int8", "fp8")
_USE_CPU = "or choose the CPU with device=cpu (--device cpu)."


def choose_backend(options: EngineOptions, has_8_bit_form: bool = True) -> Backend:
    """A model with no 8-bit form gets the fastest other precision in its place."""
    device = choose_device(options.device)
    supported = gpu_precisions(card_of(device)) if device.type == "cuda" else cpu_precisions()
    precision = supported[0] if options.precision == "auto" else options.precision
    if precision not in supported:
        name = card_of(device).name if device.type == "cuda" else "This processor"
        raise SetupError(f"{name} cannot run precision {precision}; it runs {', '.join(supported)}.")
    if precision in _8_BITS and not has_8_bit_form:
        precision = next(other for other in supported if other not in _8_BITS)
    return Backend(device, precision, onednn=device.type == "cpu" and bool(fast_precisions()))


def gpu_precisions(card: Card) -> list[str]:
    """The default comes first."""
    return ["bf16"] * card.has_bf16 + ["fp16", "fp32"] + ["fp8"] * card.has_fp8


def cpu_precisions() -> list[str]:
    """Fastest first, which is the default."""
    return fast_precisions() or ["fp32"]


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own complaints are replaced by one with the fix.
        if torch.cuda.is_available():
            return _working_gpu(torch.device("cuda" if name == "auto" else name))
    if gpu := _installed_gpu():
        cause = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "was built without CUDA"
        raise SetupError(
            f"This machine has a GPU ({gpu}) that torch {torch.__version__} cannot use: it {cause}. Install a "
            f"torch build that suits the driver (see pytorch.org/get-started), update the driver, {_USE_CPU}"
        )
    if name != "auto":
        raise SetupError(f"There is no GPU for device={name}. Make one visible to this process, {_USE_CPU}")
    return torch.device("cpu")


def _working_gpu(device: torch.device) -> torch.device:
    number = device.index or 0
    if number >= torch.cuda.device_count():
        raise SetupError(f"There is no device {device}: the GPUs are numbered below {torch.cuda.device_count()}.")
    device = torch.device("cuda", number)
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        card = card_of(device)
        raise SetupError(
            f"torch {torch.__version__} cannot run on {card.name} (sm_{card.capability[0]}{card.capability[1]}; it was "
            f"built for {', '.join(torch.cuda.get_arch_list())}): {str(error).splitlines()[0]}. Install a torch build "
            f"for this card (see pytorch.org/get-started), free the card if it is full, {_USE_CPU}"
        ) from None
    return device


def _installed_gpu() -> str | None:
    """A GPU that the driver reports and the user has not hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False, timeout=60)
    if answer.returncode or not answer.stdout.strip():
        return None
    return answer.stdout.splitlines()[0].replace(", ", ", driver ")
