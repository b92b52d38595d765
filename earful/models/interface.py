"""What the engine needs from a model family.

A `Model` is the light half, which says how audio is cut, listened to and assembled, on any core. Its
`Network` holds the weights and lives on the device.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from earful.audio.cut import Piece, PieceLengths
from earful.models.listening import Heard, Listener, Span
from earful.options import CallOptions, EngineOptions
from earful.results import Embedding, Transcript

if TYPE_CHECKING:
    import torch

    from earful.kernels.packing import Geometry, Packing
    from earful.kernels.plan import Footprint, Plan
    from earful.models.loader import Loader
    from earful.search.interface import Search

Result = TypeVar("Result", Transcript, Embedding)


class Network(Protocol):
    geometry: Geometry
    footprint: Footprint

    def encode(self, samples: torch.Tensor, packing: Packing) -> torch.Tensor:
        """One row of output for each row of the packing."""

    def new_search(self, plan: Plan) -> Search: ...


class Model(ABC, Generic[Result]):
    files: list[Path]
    """All that it is made from."""
    weights: list[Path]
    piece_lengths: PieceLengths
    has_8_bit_form = True
    trial_guide: Any = None
    """A guide under which the network's search does all that it can."""

    def check(self, options: CallOptions) -> None:
        """Raise a `SetupError` for a setting that this model cannot honour."""

    def check_loading(self, options: EngineOptions) -> None:
        """The same for the settings that it is loaded with."""

    def recalls(self, piece: Piece, recalled: Sequence[Piece], options: CallOptions) -> bool:
        """Whether a source's later spans need this piece too, beside those that they already get."""
        return False

    @abstractmethod
    def listen(self, span: Span, in_haste: bool) -> Listener[list[Heard]]:
        """`in_haste` is for a partial result that the next will replace."""

    @abstractmethod
    def assemble(
        self, source_id: str, pieces: Iterable[Heard], warnings: Iterable[str], options: CallOptions
    ) -> Result:
        """The last step: all that was heard in a source becomes its result."""

    @abstractmethod
    def failed(self, source_id: str, cause: object) -> Result: ...

    @abstractmethod
    def network(self, loader: Loader, options: EngineOptions) -> Network: ...
