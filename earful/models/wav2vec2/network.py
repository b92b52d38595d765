"""wav2vec2 on the device, from samples to each row's logits."""

from collections.abc import Callable
from functools import partial

import torch

from earful.kernels.dense_convolution import Convolution
from earful.kernels.packing import Geometry, Packing
from earful.kernels.plan import Footprint, Plan
from earful.kernels.waveform import Extractor
from earful.models.loader import Loader
from earful.models.transformer import Block, BlockNames
from earful.models.wav2vec2.config import Config
from earful.search.ctc import CtcSearch
from earful.search.guidance import Guidance
from earful.search.scorers import Tables

Layer = Callable[[torch.Tensor], torch.Tensor]

_CONVOLUTIONS, _ENCODER = "wav2vec2.feature_extractor.conv_layers", "wav2vec2.encoder"


def _extractor(config: Config, load: Loader) -> Extractor:
    dtype = load.backend.product_dtype

    def strided(number: int) -> Layer:
        weight, bias = load.weights(f"{_CONVOLUTIONS}.{number}.conv", flat=False)
        product = load.backend.linear(
            weight.mT.flatten(1), bias, "gelu" if config.has_group_norm else "none", False, dtype
        )
        taps, stride = config.taps[number], config.strides[number]
        return lambda x: product(x.view(-1).unfold(0, taps * x.shape[1], stride * x.shape[1]))

    layers: list[Layer] = []
    for number in range(len(config.taps)):
        layers += [strided(number)] if number else []
        if not config.has_group_norm:
            layers.append(load.norm(f"{_CONVOLUTIONS}.{number}.layer_norm", dtype, activation="gelu"))
    weight, bias = load.weights(f"{_CONVOLUTIONS}.0.conv")
    norm = load.weights(f"{_CONVOLUTIONS}.0.layer_norm", flat=False) if config.has_group_norm else None
    return Extractor(config.normalizes, weight.T.contiguous(), bias, config.strides[0], norm, partial(_through, layers))


def _through(layers: list[Layer], x: torch.Tensor) -> torch.Tensor:
    for layer in layers:
        x = layer(x)
    return x


def _positional(load: Loader) -> Convolution:
    name = f"{_ENCODER}.pos_conv_embed.conv"
    older = load.has(f"{name}.weight_g")
    parts = (
        ("weight_g", "weight_v")
        if older
        else ("parametrizations.weight.original0", "parametrizations.weight.original1")
    )
    length, direction = (load.tensor(f"{name}.{part}") for part in parts)
    weight = length * direction / direction.norm(dim=(0, 1), keepdim=True)
    return Convolution.of(weight, load.tensor(f"{name}.bias"), load.backend.product_dtype, "gelu")


class Wav2Vec2Network:
    def __init__(self, config: Config, blank: int, load: Loader, guidance: Guidance) -> None:
        self._tables = Tables(guidance, load.backend)
        self._backend, self._tokens, self._blank = load.backend, config.tokens, blank
        self.geometry = Geometry(config.hop, stride=1, overhang=config.field - config.hop, gap=1, tile=128)
        self._extractor, self._positional = _extractor(config, load), _positional(load)
        widest = config.hop // config.strides[0] * len(self._extractor.bias)
        self.footprint = Footprint(
            bytes_per_row=16 * widest + 24 * config.tokens + 500 * guidance.beam, widest_row=max(widest, config.tokens)
        )
        name = "wav2vec2.feature_projection"
        self._project = load.normed_linear(f"{name}.layer_norm", f"{name}.projection")
        # In the original form a norm ends each part. Here it starts the next, so both forms share their code.
        names = [f"{_ENCODER}.layers.{number}" for number in range(config.blocks)]
        norms = [f"{name}.{norm}" for name in names for norm in ("layer_norm", "final_layer_norm")]
        norms.insert(len(norms) if config.norms_first else 0, f"{_ENCODER}.layer_norm")
        self._blocks = [
            Block(
                load,
                BlockNames(
                    norms[2 * number],
                    f"{name}.attention",
                    norms[2 * number + 1],
                    f"{name}.feed_forward.intermediate_dense",
                    f"{name}.feed_forward.output_dense",
                ),
                config.heads,
                norms_residual=not config.norms_first,
            )
            for number, name in enumerate(names)
        ]
        self._norm = load.norm(norms[-1], load.backend.dtype)
        self._head = load.backend.linear(*load.weights("lm_head"), "none", False, torch.float32)

    def encode(self, samples: torch.Tensor, packing: Packing) -> torch.Tensor:
        kernels, dtype = self._backend.kernels, self._backend.product_dtype
        x = self._project(kernels.waveform_features(samples, self._extractor, packing, dtype))
        x = x + kernels.convolve(x.to(dtype), self._positional, packing, None)
        for block in self._blocks:
            x = block(x, packing)
        return self._head(self._norm(x))

    def new_search(self, plan: Plan) -> CtcSearch:
        return CtcSearch(self._tables, self._tokens, self._blank, plan)
