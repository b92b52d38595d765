"""A model's files, in a folder or on Hugging Face."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
        self.used: list[Path] = []

    def find(self, *names: str) -> Path | None:
        """The first of these files that it has."""
        found = self._in_folder(names) if self._folders else self._on_hub(names)
        self.used += [found] if found else []
        return found

    def need(self, *names: str) -> Path:
        if found := self.find(*names):
            return found
        raise SetupError(f"it lacks {names[0]}")

    def json(self, *names: str) -> dict[str, Any]:
        return dict(json.loads(self.need(*names).read_bytes()))

    def optional_json(self, *names: str) -> dict[str, Any]:
        return dict(json.loads(found.read_bytes())) if (found := self.find(*names)) else {}

    def weights(self) -> list[Path]:
        """Ask last, so that gigabytes of a model that cannot run are never fetched."""
        self._folders = self._folders[:1]
        if (file := self.need(*_WEIGHTS)).suffix != ".json":
            return [file]
        shards = set(json.loads(file.read_bytes())["weight_map"].values())
        return [self.need(Path(shard).name) for shard in sorted(shards)]

    def _in_folder(self, names: tuple[str, ...]) -> Path | None:
        return next(filter(Path.is_file, (folder / name for folder in self._folders for name in names)), None)

    def _on_hub(self, names: tuple[str, ...]) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        with hub_errors():
            cached = [try_to_load_from_cache(self._name, name, revision=self._revision) for name in names]
            found = next((file for file in cached if isinstance(file, str)), None)
            for name, known in zip(names, cached, strict=True):
                if not found and known is None:  # The cache also remembers which files the hub lacks.
                    with suppress(errors.RemoteEntryNotFoundError):
                        found = hf_hub_download(self._name, name, revision=self._revision)
        if found:
            self._revision = Path(found).parent.name
        return Path(found) if found else None


@contextmanager
def hub_errors() -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError:
        raise SetupError("there is no such file or folder") from None
    except errors.RepositoryNotFoundError:
        raise SetupError("there is no such folder, and Hugging Face has no such model that you may read") from None
    except errors.LocalEntryNotFoundError:
        raise SetupError("there is no such folder or cached model, and Hugging Face did not supply it") from None
    except Exception as error:  # The hub's HTTP client has changed between releases, and its exceptions with it.
        raise SetupError(f"the download failed ({str(error).strip().splitlines()[0]})") from error
