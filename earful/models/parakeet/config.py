"""A Parakeet model's sizes, from its transformers configuration."""

from dataclasses import dataclass
from typing import Any

from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.files import ModelFiles, require

_FIXED = {
    "hidden_act": "silu",
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
    "subsampling_factor": 8,
    "subsampler_hidden_act": "relu",
    "sampling_rate": RATE,
    "joint_act": "relu",
}


@dataclass(frozen=True)
class Config:
    mels: int
    hop: int
    window: int
    transform_size: int
    preemphasis: float
    stride: int
    width: int
    heads: int
    blocks: int
    scale_input: bool
    lstm_layers: int
    blank: int
    durations: tuple[int, ...]
    max_repeats: int

    @classmethod
    def read(cls, files: ModelFiles, config: dict[str, Any]) -> "Config":
        features = files.json("processor_config.json")["feature_extractor"]
        encoder = config["encoder_config"]
        stated = encoder | features | {"joint_act": config["hidden_act"]}
        require(stated, _FIXED | {"num_key_value_heads": encoder["num_attention_heads"]})
        if encoder["num_mel_bins"] % encoder["subsampling_factor"]:
            raise SetupError("its num_mel_bins is not a multiple of its subsampling_factor")
        return cls(
            mels=encoder["num_mel_bins"],
            hop=features["hop_length"],
            window=features["win_length"],
            transform_size=features["n_fft"],
            preemphasis=features["preemphasis"] or 0.0,
            stride=encoder["subsampling_factor"],
            width=encoder["hidden_size"],
            heads=encoder["num_attention_heads"],
            blocks=encoder["num_hidden_layers"],
            scale_input=encoder["scale_input"],
            lstm_layers=config["num_decoder_layers"],
            blank=config["blank_token_id"],
            durations=tuple(config["durations"]),
            max_repeats=config["max_symbols_per_step"],
        )
