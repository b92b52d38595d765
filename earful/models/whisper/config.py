"""A Whisper model's sizes, from its transformers configuration."""

from dataclasses import dataclass
from typing import Any

from earful.models.files import require

WINDOW_ROWS, ROW_SAMPLES = 1500, 320

_FIXED = {"activation_function": "gelu", "max_source_positions": WINDOW_ROWS, "scale_embedding": False}


@dataclass(frozen=True)
class Config:
    mels: int
    width: int
    heads: int
    encoder_blocks: int
    decoder_blocks: int
    positions: int
    aligning_heads: tuple[tuple[int, ...], ...]
    """For each of the decoder's blocks, the heads whose attention follows the audio."""

    @classmethod
    def read(cls, config: dict[str, Any], generation: dict[str, Any]) -> "Config":
        heads, blocks = config["encoder_attention_heads"], config["decoder_layers"]
        require(config, _FIXED | {"decoder_attention_heads": heads})
        # A distilled model may still list its teacher's. With none, the later half of the blocks will do.
        listed = {(block, head) for block, head in generation.get("alignment_heads") or () if block < blocks}
        aligning = [
            tuple(head for head in range(heads) if ((block, head) in listed if listed else block >= blocks // 2))
            for block in range(blocks)
        ]
        sizes = config["num_mel_bins"], config["d_model"], heads, config["encoder_layers"], blocks
        return cls(*sizes, config["max_target_positions"], tuple(aligning))
