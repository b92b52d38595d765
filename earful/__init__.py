"""Earful: speech-to-text and speaker embeddings at the speed of the hardware."""

import os
from typing import TYPE_CHECKING, Any

from earful.errors import AudioError, DeviceError, EarfulError, SetupError
from earful.results import Alternative, Embedding, Segment, Transcript, Word

if TYPE_CHECKING:
    from earful.engine.engine import Engine

# OpenMP reads this when torch is imported. By default its threads spin for milliseconds, and while
# another program uses a core they spin for a teammate that is not running: a clip takes 20 times as long.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__all__ = [
    "Alternative",
    "AudioError",
    "DeviceError",
    "EarfulError",
    "Embedding",
    "Engine",
    "Segment",
    "SetupError",
    "Transcript",
    "Word",
]


def __getattr__(name: str) -> Any:
    # `earful --help` and the processes that only decode audio never pay for importing torch.
    if name == "Engine":
        from earful.engine.engine import Engine

        return Engine
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
