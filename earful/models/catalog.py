"""From a hub name, a folder or a file to a model."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from earful.errors import SetupError
from earful.models.campplus import CamPlusPlus
from earful.models.campplus.finding import find_checkpoint
from earful.models.files import ModelFiles
from earful.models.interface import Model
from earful.models.parakeet import Parakeet
from earful.models.speech import SpeechModel
from earful.models.wav2vec2 import Wav2Vec2
from earful.models.whisper import Whisper
from earful.options import DEFAULT_MODEL, DEFAULT_SPEAKER_MODEL, EngineOptions, Task

FAMILIES: dict[str, Callable[[ModelFiles, dict[str, Any]], SpeechModel]] = {
    "parakeet_tdt": Parakeet,
    "wav2vec2": Wav2Vec2,
    "whisper": Whisper,
}
"""By the `model_type` of a transformers config."""

_WHAT_WORKS = f"Use {DEFAULT_MODEL}, or a Parakeet TDT, Whisper or wav2vec2 CTC model in transformers' format."


class Choice(NamedTuple):
    """Which model, in a form that passes between processes."""

    task: Task
    name: str

    @classmethod
    def of(cls, options: EngineOptions, task: Task) -> "Choice":
        if task not in ("transcribe", "embed"):
            raise SetupError(f"task={task}: use transcribe or embed")
        return cls(task, options.model if task == "transcribe" else options.speaker_model or DEFAULT_SPEAKER_MODEL)

    def options_of(self, options: EngineOptions) -> EngineOptions:
        """A language model goes with `model`, and not with a server's others."""
        return options if self.name == options.model else options.model_copy(update={"lm": None})

    def check(self, options: EngineOptions) -> None:
        """Raise a `SetupError` now for all that would stop it loading, short of its weights."""
        self.open().check(options)
        self.open().check_loading(self.options_of(options))

    def open(self) -> Model[Any]:
        return open_model(self.name) if self.task == "transcribe" else open_speaker_model(self.name)


@cache
def open_model(name: str) -> SpeechModel:
    """Find a model, downloading it if need be. No weights are read yet."""
    try:
        files = ModelFiles(name)
        config = files.json("config.json")
        if config.get("model_type") not in FAMILIES:
            raise SetupError(f"models of type {config.get('model_type')} are not supported")
        return FAMILIES[config["model_type"]](files, config)
    except KeyError as error:
        raise SetupError(f"Cannot use the model {name}: its config lacks {error}. {_WHAT_WORKS}") from None
    except (SetupError, OSError, ValueError) as error:
        raise SetupError(f"Cannot use the model {name}: {error}. {_WHAT_WORKS}") from None


@cache
def open_speaker_model(name: str) -> CamPlusPlus:
    try:
        return CamPlusPlus(find_checkpoint(name))
    except (SetupError, OSError) as error:
        raise SetupError(
            f"Cannot use the speaker model {name}: {str(error).rstrip('.')}. "
            "--speaker-model (speaker_model=) names a CAM++ checkpoint's file, folder or hub name."
        ) from None


def revision_of(model: Model[Any]) -> str:
    """The hub's commit, or for any other model a hash of its files."""
    folder = model.files[0].parent
    if folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name):
        return folder.name
    return hash_of(model.files)


def hash_of(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"sha256:{digest.hexdigest()}"


def from_anywhere(name: str) -> str:
    """A name under which a process in another working folder finds the same model."""
    return str(path.absolute()) if (path := Path(name).expanduser()).exists() else name
