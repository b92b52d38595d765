"""A model's files, in a folder or on Hugging Face."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from earful.errors import SetupError

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


class ModelFiles:
    """What is cached is used as it is, so that no run but the first needs a network."""

    def __init__(self, name: str) -> None:
        folder = Path(name).expanduser().absolute()
        self._name, self._folders = name, [folder] if folder.is_dir() else []
        if self._folders and folder.name.startswith("checkpoint-"):
            self._folders.append(folder.parent)  # transformers' Trainer leaves the tokenizer there.
        self._revision: str | None = None
        self._has_downloaded = False
        self.used: list[Path] = []

    def need(self, *names: str) -> Path:
        """The first of these files that it has."""
        if found := self._find(names, may_download=True):
            return found
        raise SetupError(f"it lacks {names[0]}")

    def json(self, *names: str) -> dict[str, Any]:
        return dict(json.loads(self.need(*names).read_bytes()))

    def optional_json(self, *names: str) -> dict[str, Any]:
        """Ask after the files that are needed. A cache that held those and the weights is taken to be complete."""
        found = self._find(names, may_download=self._has_downloaded or not self._find_cached(_WEIGHTS))
        return dict(json.loads(found.read_bytes())) if found else {}

    def weights(self) -> list[Path]:
        """Ask last, so that gigabytes of a model that cannot run are never fetched."""
        self._folders = self._folders[:1]
        if (file := self.need(*_WEIGHTS)).suffix != ".json":
            return [file]
        shards = set(json.loads(file.read_bytes())["weight_map"].values())
        return [self.need(Path(shard).name) for shard in sorted(shards)]

    def _find(self, names: tuple[str, ...], may_download: bool) -> Path | None:
        found = self._find_cached(names)
        if not found and not self._folders and may_download:
            found, self._has_downloaded = next(filter(None, map(self._download, names)), None), True
        if found and found not in self.used:
            self.used.append(found)
            self._revision = found.parent.name
        return found

    def _find_cached(self, names: tuple[str, ...]) -> Path | None:
        if self._folders:
            return next(filter(Path.is_file, (folder / name for folder in self._folders for name in names)), None)
        from huggingface_hub import try_to_load_from_cache

        with hub_errors():
            cached = (try_to_load_from_cache(self._name, name, revision=self._revision) for name in names)
            return next((Path(file) for file in cached if isinstance(file, str)), None)

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        with hub_errors():
            try:
                return Path(hf_hub_download(self._name, name, revision=self._revision))
            except errors.EntryNotFoundError as error:
                # A mirror's 404 lacks the hub's own header, and comes as the cause of another error.
                answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
                if self._revision and getattr(answer, "status_code", None) == 404:
                    return None
                raise


def require(config: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    """`fixed` is what a family's code takes for granted. A model that differs would run wrongly."""
    for name, value in fixed.items():
        if config.get(name, value) != value:
            raise SetupError(f"its {name} is {config[name]}, and only {value} is supported")


@contextmanager
def hub_errors() -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError:
        raise SetupError("there is no such file or folder") from None
    except errors.RepositoryNotFoundError:
        raise SetupError("there is no such folder, and Hugging Face has no such model that you may read") from None
    except errors.RemoteEntryNotFoundError:
        raise SetupError("it lacks config.json") from None
    except errors.LocalEntryNotFoundError:
        raise SetupError("there is no such folder or cached model, and Hugging Face did not supply it") from None
    except Exception as error:  # The hub's HTTP client has changed between releases, and its exceptions with it.
        raise SetupError(f"the download failed ({str(error).strip().splitlines()[0]})") from error
