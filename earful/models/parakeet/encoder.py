"""The FastConformer encoder (arXiv 2305.05084), on packed rows."""

import torch

from earful.kernels.attention import Positions
from earful.kernels.packing import Packing
from earful.kernels.subsampling import Filters, Subsampler
from earful.models.loader import Loader, Weights
from earful.models.parakeet.config import Config


class Subsampling:
    """Three strided convolutions, from eight feature frames to one row."""

    def __init__(self, config: Config, load: Loader, name: str) -> None:
        def filters(layer: int) -> Filters:
            weight, bias = load.weights(f"{name}.layers.{layer}")
            return Filters(weight.T.contiguous(), bias)

        def read_projection() -> Weights:
            weight, bias = load.weights(f"{name}.linear", config.width**0.5 if config.scale_input else 1.0)
            by_channel = weight.unflatten(1, (-1, config.mels // config.stride))
            return by_channel.mT.flatten(1), bias  # Our images have their channels last.

        self._backend = load.backend
        self._strided = Subsampler(
            filters(0), filters(2), load.linear(f"{name}.layers.3", activation="relu"), filters(5)
        )
        self._mix = load.linear(f"{name}.layers.6", activation="relu")
        self._project = load.linear(f"{name}.linear", read_projection)

    def __call__(self, features: torch.Tensor, packing: Packing) -> torch.Tensor:
        image = self._backend.kernels.subsample(features, self._strided, packing, self._backend.dtype)
        return self._project(self._mix(image.flatten(0, 1)).view(packing.rows, -1))


class FeedForward:
    def __init__(self, load: Loader, norm: str, name: str) -> None:
        operand = load.backend.operand_dtype
        self._expand = load.normed_linear(norm, f"{name}.linear1", activation="silu", out_dtype=operand)
        self._reduce = load.linear(f"{name}.linear2", lambda: load.weights(f"{name}.linear2", gain=0.5), heavy=True)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self._reduce(self._expand(x), residual=x)


class Attention:
    """score = ((query + u) · key + (query + v) · position) / √size, with u and √size folded into the query."""

    def __init__(self, config: Config, load: Loader, norm: str, name: str, sinusoids: torch.Tensor) -> None:
        scale = (config.width // config.heads) ** -0.5
        u, v = load.tensor(f"{name}.bias_u") * scale, load.tensor(f"{name}.bias_v") * scale

        def read_qkv() -> Weights:
            parts = (
                load.weights(f"{name}.q_proj", scale),
                load.weights(f"{name}.k_proj"),
                load.weights(f"{name}.v_proj"),
            )
            weight, bias = map(torch.cat, zip(*parts, strict=True))
            bias[: config.width] += u.flatten()
            return weight, bias

        self._backend = backend = load.backend
        keys = backend.multiply_exactly(sinusoids, load.tensor(f"{name}.relative_k_proj.weight"))
        keys = keys.unflatten(1, (config.heads, -1)).transpose(0, 1).contiguous()
        self._positions = Positions(keys.to(backend.product_dtype), (keys @ (v - u)[:, :, None])[:, :, 0])
        self._qkv = load.normed_linear(norm, f"{name}.qkv", read_qkv)
        self._project = load.linear(f"{name}.o_proj", heavy=True)

    def __call__(self, x: torch.Tensor, packing: Packing) -> torch.Tensor:
        mixed = self._backend.kernels.attend(self._qkv(x), self._positions, packing, self._backend.operand_dtype)
        return self._project(mixed, residual=x)


class Convolution:
    def __init__(self, load: Loader, norm: str, name: str) -> None:
        weight, bias = load.weights(f"{name}.depthwise_conv")
        gain, shift = load.batch_norm(f"{name}.norm")
        self._weight, self._bias = (weight.T * gain).contiguous(), bias * gain + shift
        self._backend = load.backend
        self._gate = load.normed_linear(norm, f"{name}.pointwise_conv1", activation="glu")
        self._project = load.linear(f"{name}.pointwise_conv2", heavy=True)

    def __call__(self, x: torch.Tensor, packing: Packing) -> torch.Tensor:
        kernels, operand = self._backend.kernels, self._backend.operand_dtype
        return self._project(
            kernels.depthwise_conv(self._gate(x), self._weight, self._bias, packing, operand), residual=x
        )


class Block:
    def __init__(self, config: Config, load: Loader, name: str, sinusoids: torch.Tensor) -> None:
        self._feed_forward1 = FeedForward(load, f"{name}.norm_feed_forward1", f"{name}.feed_forward1")
        self._attention = Attention(config, load, f"{name}.norm_self_att", f"{name}.self_attn", sinusoids)
        self._convolution = Convolution(load, f"{name}.norm_conv", f"{name}.conv")
        self._feed_forward2 = FeedForward(load, f"{name}.norm_feed_forward2", f"{name}.feed_forward2")
        self._norm = load.norm(f"{name}.norm_out", load.backend.dtype)

    def __call__(self, x: torch.Tensor, packing: Packing) -> torch.Tensor:
        x = self._feed_forward1(x)
        x = self._attention(x, packing)
        x = self._convolution(x, packing)
        return self._norm(self._feed_forward2(x))


class Encoder:
    def __init__(self, config: Config, load: Loader, reach: int) -> None:
        device = load.backend.device
        distances = torch.arange(reach, -reach, -1, device=device)  # from each key to its query
        angles = distances[:, None] / 10000 ** (torch.arange(0, config.width, 2, device=device) / config.width)
        sinusoids = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        self._subsampling = Subsampling(config, load, "encoder.subsampling")
        self._blocks = [Block(config, load, f"encoder.layers.{number}", sinusoids) for number in range(config.blocks)]
        self._project = load.linear("encoder_projector")

    def __call__(self, features: torch.Tensor, packing: Packing) -> torch.Tensor:
        x = self._subsampling(features, packing)
        for block in self._blocks:
            x = block(x, packing)
        return self._project(x)
