"""A wav2vec2 model's sizes, from its transformers configuration."""

import math
from dataclasses import dataclass
from typing import Any

from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.files import ModelFiles, require

_FIXED = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "layer_norm_eps": 1e-5,
    "add_adapter": False,
    "adapter_attn_dim": None,
    "sampling_rate": RATE,
}


@dataclass(frozen=True)
class Config:
    normalizes: bool
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    has_group_norm: bool
    """If not, each convolution has a layer norm."""
    norms_first: bool
    """In the Transformer's blocks."""
    heads: int
    blocks: int
    tokens: int

    @property
    def hop(self) -> int:
        return math.prod(self.strides)

    @property
    def field(self) -> int:
        """The samples that a row's features depend on."""
        return 1 + sum((taps - 1) * math.prod(self.strides[:number]) for number, taps in enumerate(self.taps))

    @classmethod
    def read(cls, files: ModelFiles, config: dict[str, Any]) -> "Config":
        features = files.optional_json("preprocessor_config.json", "processor_config.json")
        features = features.get("feature_extractor", features)
        require(config | features, _FIXED)
        read = cls(
            normalizes=features.get("do_normalize", True),
            taps=tuple(config["conv_kernel"]),
            strides=tuple(config["conv_stride"]),
            has_group_norm=config["feat_extract_norm"] == "group",
            norms_first=config["do_stable_layer_norm"],
            heads=config["num_attention_heads"],
            blocks=config["num_hidden_layers"],
            tokens=config["vocab_size"],
        )
        if not read.hop <= read.field <= 2 * read.hop:
            raise SetupError("its conv_kernel and conv_stride make frames that overlap by more than half")
        return read
