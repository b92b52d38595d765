"""CAM++ on packed rows, up to its statistics pooling. Every batch norm is folded into a convolution."""

import math
from itertools import count, takewhile

import torch
import torch.nn.functional as F

from earful.audio.samples import RATE
from earful.kernels.dense_convolution import Convolution
from earful.kernels.linear import Activation
from earful.kernels.packing import Geometry, Packing
from earful.kernels.plan import Footprint, Plan
from earful.kernels.pooling import ContextGate
from earful.kernels.spectrum import FilterBank
from earful.models.campplus.form import Form
from earful.models.loader import Loader, Weights
from earful.search.pooling import Pooling

_FRAME, _TRANSFORM = 400, 512
GEOMETRY = Geometry(hop=160, stride=2, overhang=_FRAME - 160, gap=2, tile=100)
"""A tile is a segment of the context pooling."""
_DILATIONS = (1, 2, 2)
_NORMAL_QUANTILES = torch.special.ndtri(torch.linspace(0.01, 0.99, 50))


def kaldi_filter_bank(form: Form, device: torch.device) -> FilterBank:
    def mel(hertz: torch.Tensor) -> torch.Tensor:
        return (hertz.double() / 700).log1p()

    lowest, highest = mel(torch.tensor([20, RATE / 2]))
    edges = torch.linspace(lowest, highest, form.mels + 2, dtype=torch.float64)
    bins = mel(torch.linspace(0, RATE / 2, _TRANSFORM // 2 + 1))[:, None]
    filters = (1 - (bins - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp_min(0).float()
    hann = torch.hann_window(_FRAME, periodic=False)
    window = F.pad(hann**0.85 if form.window == "povey" else 0.08 + 0.92 * hann, (0, _TRANSFORM - _FRAME))
    floor = torch.finfo(torch.float32).eps / form.full_scale**2
    return FilterBank.of("kaldi", GEOMETRY, 0.97, floor, window.to(device), filters.to(device))


def _then_norm(load: Loader, layer: str, norm: str | None) -> Weights:
    weight, bias = load.weights(layer, flat=False)
    if norm is None:
        return weight, bias
    gain, shift = load.batch_norm(norm)
    return (weight.flatten(1) * gain[:, None]).view_as(weight), bias * gain + shift


def _after_norm_and_relu(load: Loader, name: str, layer: str, norm: str | None) -> Convolution:
    """A pointwise convolution of relu(gain x + shift), which is gain clamp(x) + shift: one pass over x, not three."""
    gain, shift = load.batch_norm(name)
    dtype = load.backend.product_dtype
    largest = torch.finfo(dtype).max
    is_constant = gain.abs() * math.sqrt(largest) <= shift.abs()
    knee = torch.where(is_constant, 0, -shift / gain).to(dtype).float()
    gain = torch.where(is_constant, 0, gain)
    low, high = torch.where(gain < 0, -largest, knee), torch.where(gain < 0, knee, largest)
    weight, bias = _then_norm(load, layer, norm)
    weight = weight.flatten(1)
    # From the rounded numbers, so that a channel which is off adds exactly nothing.
    rounded = (weight * gain).to(dtype).float()
    bias = bias - rounded @ knee + weight @ torch.where(is_constant, shift.relu(), 0)
    # What rounding takes from a typical input is given back, which halves bfloat16's error.
    mean, deviation = load.tensor(f"{name}.running_mean"), load.tensor(f"{name}.running_var").sqrt()
    typical = (mean + deviation * _NORMAL_QUANTILES.to(mean.device)[:, None]).clamp(low, high).mean(0)
    bias += (weight * gain - rounded) @ (typical - knee)
    ceiling = high.to(dtype) if (gain < 0).any() else None  # Few layers need it.
    return Convolution.of(rounded[:, :, None], bias, dtype, "relu" if norm else "none", low=low.to(dtype), high=ceiling)


class Head:
    """A small ResNet over time and frequency, which shrinks frequency eightfold."""

    def __init__(self, load: Loader) -> None:
        def layer(name: str, norm: str, activation: Activation = "relu", stride: int = 1) -> Convolution:
            weight, bias = _then_norm(load, f"head.{name}", f"head.{norm}")
            return Convolution.of(weight.mT, bias, load.backend.product_dtype, activation, stride=(1, stride))

        self._backend = load.backend
        self._first, self._last = layer("conv1", "bn1"), layer("conv2", "bn2", stride=2)
        self._blocks = [
            (
                layer(f"{name}.conv1", f"{name}.bn1", stride=stride),
                layer(f"{name}.conv2", f"{name}.bn2"),
                layer(f"{name}.shortcut.0", f"{name}.shortcut.1", "none", stride) if stride > 1 else None,
            )
            for name, stride in [("layer1.0", 2), ("layer1.1", 1), ("layer2.0", 2), ("layer2.1", 1)]
        ]

    def __call__(self, features: torch.Tensor, packing: Packing) -> torch.Tensor:
        convolve = self._backend.kernels.convolve
        x = convolve(features[:, :, None].to(self._backend.product_dtype), self._first, packing, None)
        for first, second, shortcut in self._blocks:
            skipped = convolve(x, shortcut, packing, None) if shortcut else x
            x = convolve(convolve(x, first, packing, None), second, packing, skipped)
        return convolve(x, self._last, packing, None).flatten(1)


class DenseLayer:
    def __init__(self, load: Loader, name: str, dilation: int) -> None:
        self._backend = load.backend
        self._narrow = _after_norm_and_relu(
            load, f"{name}.nonlinear1.batchnorm", f"{name}.linear1", f"{name}.nonlinear2.batchnorm"
        )
        local = load.weights(f"{name}.cam_layer.linear_local", flat=False)
        self._local = Convolution.of(*local, load.backend.product_dtype, "none", dilation=dilation)
        self._gate = ContextGate(*load.weights(f"{name}.cam_layer.linear1"), *load.weights(f"{name}.cam_layer.linear2"))
        self.growth = len(local[1])

    def __call__(self, x: torch.Tensor, packing: Packing, out: torch.Tensor) -> None:
        kernels = self._backend.kernels
        narrow = kernels.convolve(x, self._narrow, packing, None)
        kernels.gate_by_context(kernels.convolve(narrow, self._local, packing, None), narrow, self._gate, packing, out)


class DenseBlock:
    """Each layer reads all that is before it in one matrix, and writes its own columns after."""

    def __init__(self, load: Loader, number: int, last_norm: str | None) -> None:
        names = (f"xvector.block{number}.tdnnd{layer}" for layer in count(1))
        present = takewhile(lambda name: load.has(f"{name}.linear1.weight"), names)
        self._backend, transit = load.backend, f"xvector.transit{number}"
        self._layers = [DenseLayer(load, name, _DILATIONS[number - 1]) for name in present]
        self._transit = _after_norm_and_relu(load, f"{transit}.nonlinear.batchnorm", f"{transit}.linear", last_norm)

    def __call__(self, x: torch.Tensor, packing: Packing) -> torch.Tensor:
        width = x.shape[1]
        dense = x.new_empty(len(x), width + sum(layer.growth for layer in self._layers))
        dense[:, :width] = x
        for layer in self._layers:
            layer(dense[:, :width], packing, dense[:, width : width + layer.growth])
            width += layer.growth
        return self._backend.kernels.convolve(dense, self._transit, packing, None)


class CamNetwork:
    geometry = GEOMETRY
    footprint = Footprint(bytes_per_row=120_000, widest_row=2 * 80 * 32, tiles_per_multiprocessor=4)

    def __init__(self, form: Form, load: Loader) -> None:
        self._backend, self._width = load.backend, form.weight.shape[1] // 2
        self._bank = kaldi_filter_bank(form, load.backend.device)
        self._head = Head(load)
        weight, bias = _then_norm(load, "xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm")
        weight = weight.unflatten(1, (-1, form.mels // 8)).transpose(1, 2).flatten(1, 2)  # Our channels come last.
        self._halve = Convolution.of(weight, bias, load.backend.product_dtype, "relu", stride=(2, 1))
        last_norms = (None, None, "xvector.out_nonlinear.batchnorm")
        self._blocks = [DenseBlock(load, number, norm) for number, norm in enumerate(last_norms, 1)]

    def encode(self, samples: torch.Tensor, packing: Packing) -> torch.Tensor:
        kernels = self._backend.kernels
        x = self._head(kernels.log_mel(samples, self._bank, packing), packing)
        x = kernels.convolve(x, self._halve, packing, None)
        for block in self._blocks:
            x = block(x, packing)
        return x

    def new_search(self, plan: Plan) -> Pooling:
        return Pooling(self._backend, self._width, plan.max_rows)
