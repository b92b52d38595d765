"""What the engine needs from whatever turns an encoder's rows into each clip's result."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from earful.kernels.packing import Packing

Work = Callable[[], None]


class Search(Protocol):
    """It holds clips in numbered slots. Only `look` reads the device, after all that was queued has run."""

    encoded: torch.Tensor
    """Where a batch's rows are put before `begin`."""

    @property
    def room(self) -> int:
        """The rows that it can begin on now."""

    def capture(self, record: Callable[[Work], Work]) -> None:
        """Replace the work that it repeats by recordings of it."""

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        """Take in clips of so many samples, and return their slots."""

    def advance(self, may_wait: bool) -> None:
        """Queue steps, and the copy to the host that `look` reads. `may_wait` says that more clips are coming."""

    def look(self) -> dict[int, Any] | None:
        """The results of the slots that have ended, which are then free. None asks to `advance` at once."""
