"""The tensors in safetensors files or PyTorch's own. No code in a file is ever run."""

import pickle
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from earful.errors import SetupError


class Checkpoint:
    def __init__(self, files: Sequence[Path]) -> None:
        self._first = files[0]
        self._readers = {name: read for file in files for name, read in _readers(file).items()}
        self.names = self._readers.keys()

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self._readers:
            raise SetupError(f"{self._first} lacks the tensor {name}, which the model needs.")
        return self._readers[name]()


def _readers(file: Path) -> dict[str, Callable[[], torch.Tensor]]:
    try:
        if file.suffix == ".safetensors":
            # Read, not mapped: mapped pages would stay resident beside the converted weights.
            opened = safe_open(file, "pt", backend="pread")
            return {name: partial(opened.get_tensor, name) for name in opened.keys()}  # noqa: SIM118
        saved = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        tensors = saved.get("state_dict", saved)
        return {name.removeprefix("module."): it.clone for name, it in tensors.items() if torch.is_tensor(it)}
    except pickle.UnpicklingError:
        raise SetupError(f"{file} is damaged, or holds more than weights. Nothing in it was run.") from None
    except (SafetensorError, RuntimeError, EOFError, LookupError, AttributeError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise SetupError(f"{file} is damaged, or no checkpoint ({cause}). Delete it and fetch it again.") from None
