"""From a hub name or a folder to a model."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from earful.errors import SetupError
from earful.models.interface import Model
from earful.models.parakeet import Parakeet
from earful.options import DEFAULT_MODEL

FAMILIES: dict[str, Callable[[Path, dict[str, Any]], Model]] = {"parakeet_tdt": Parakeet}
"""By the `model_type` of a transformers config."""

_FILES = ["config.json", "processor_config.json", "tokenizer.json", "model.safetensors"]
_WHAT_WORKS = f"Use {DEFAULT_MODEL}, or the hub name or folder of another Parakeet TDT model in transformers' format."


@cache
def open_model(name: str) -> Model:
    """Find a model, downloading it if need be. No weights are read yet."""
    try:
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _cached(name) or _download(name)
        family, config = _recognise(folder / "config.json")
        if missing := [file for file in _FILES if not (folder / file).is_file()]:
            raise SetupError(f"it lacks {', '.join(missing)}")
        return family(folder.absolute(), config)
    except KeyError as error:
        raise SetupError(f"Cannot use the model {name}: its config lacks {error}. {_WHAT_WORKS}") from None
    except (SetupError, OSError, ValueError) as error:
        raise SetupError(f"Cannot use the model {name}: {error}. {_WHAT_WORKS}") from None


def revision_of(model: Model) -> str:
    """The hub's commit, or for any other folder a hash of its files."""
    if model.folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", model.folder.name):
        return model.folder.name
    digest = hashlib.sha256()
    for name in _FILES:
        with (model.folder / name).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"sha256:{digest.hexdigest()}"


def _recognise(config_file: Path) -> tuple[Callable[[Path, dict[str, Any]], Model], dict[str, Any]]:
    if not config_file.is_file():
        raise SetupError("it lacks config.json")
    config = json.loads(config_file.read_bytes())
    if config.get("model_type") not in FAMILIES:
        raise SetupError(f"models of type {config.get('model_type')} are not supported")
    return FAMILIES[config["model_type"]], config


def _cached(name: str) -> Path | None:
    """A model that is all there is used as it is, so that no run but the first needs a network."""
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        files = [try_to_load_from_cache(name, file) for file in _FILES]
    except errors.HFValidationError:
        raise SetupError("there is no such folder") from None
    return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        # The config comes first, so that gigabytes of a model that cannot run are never fetched.
        config_file = Path(hf_hub_download(name, _FILES[0]))
        _recognise(config_file)
        for file in _FILES[1:]:
            hf_hub_download(name, file, revision=config_file.parent.name)
    except errors.RepositoryNotFoundError:
        raise SetupError("there is no such folder, and Hugging Face has no such model that you may read") from None
    except errors.LocalEntryNotFoundError:
        raise SetupError("there is no such folder or cached model, and Hugging Face did not supply it") from None
    except SetupError:
        raise
    except Exception as error:  # The hub's HTTP client has changed between releases, and its exceptions with it.
        raise SetupError(f"the download failed ({str(error).splitlines()[0]})") from error
    return config_file.parent
