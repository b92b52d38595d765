"""Which CAM++ a checkpoint holds. The two toolkits name their tensors alike, and differ in their features."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from earful.errors import SetupError
from earful.models.checkpoint import Checkpoint
from earful.models.loader import BATCH_NORM_EPSILON

_LAST = "xvector.dense"
_NEEDED = ("head.conv1.weight", "xvector.block1.tdnnd1.cam_layer.linear1.weight", f"{_LAST}.linear.weight")


class Form(NamedTuple):
    mels: int
    window: Literal["povey", "hamming"]
    full_scale: float
    """Of the samples that its features were made from."""
    variance_floor: float
    weight: npt.NDArray[np.float32]
    """The last layer's, with its norm folded in."""
    bias: npt.NDArray[np.float32]

    @property
    def dimensions(self) -> int:
        return len(self.bias)


def read_form(file: Path) -> Form:
    checkpoint = Checkpoint([file])

    def refusal(cause: str) -> SetupError:
        return SetupError(f"Cannot use the speaker model {file}: {cause}. --speaker-model names another.")

    if not all(name in checkpoint.names for name in _NEEDED):
        raise refusal("it is not a CAM++ checkpoint of 3D-Speaker or WeSpeaker")
    weight, channels = checkpoint[_NEEDED[2]].float().flatten(1), len(checkpoint["xvector.transit3.linear.weight"])
    others = [name for name in checkpoint.names if name.startswith(("pool.", "xvector.stats.")) or ".prelu." in name]
    if others or weight.shape[1] != 2 * channels:
        raise refusal("only CAM++ with ReLU and plain statistics pooling (TSTP) is supported")
    gain = (checkpoint[f"{_LAST}.nonlinear.batchnorm.running_var"].float() + BATCH_NORM_EPSILON).rsqrt()
    bias = -gain * checkpoint[f"{_LAST}.nonlinear.batchnorm.running_mean"]
    mels = 8 * checkpoint["xvector.tdnn.linear.weight"].shape[1] // len(checkpoint["head.conv2.weight"])
    last = (weight * gain[:, None]).numpy(), bias.numpy()
    if _is_wespeakers(file, checkpoint):
        return Form(mels, "hamming", 2.0**15, 1e-7, *last)
    return Form(mels, "povey", 1.0, 0.0, *last)


def _is_wespeakers(file: Path, checkpoint: Checkpoint) -> bool:
    """It saves its classifier with the network, and a config beside the file or above its `models` folder."""
    configs = [folder / "config.yaml" for folder in file.parents[: 1 + (file.parent.name == "models")]]
    return any(name.startswith("projection.") for name in checkpoint.names) or any(
        b"model_args:" in config.read_bytes() for config in configs if config.is_file()
    )
