"""CAM++ (arXiv 2303.00332), as 3D-Speaker and WeSpeaker save it.

The device pools each piece's statistics. They are merged, and pass the last layer, in `assemble`, so a
recording of any length gets one embedding from all of its speech.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from earful.audio.cut import Piece, PieceLengths
from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.campplus.finding import DEFAULT_SHA256, sha256_of
from earful.models.campplus.speech import SHORTEST, TOO_LITTLE, sound_of, speech_of
from earful.models.interface import Model
from earful.models.listening import Heard, Listener, Run, Span, together
from earful.options import CallOptions, EngineOptions
from earful.results import Embedding

if TYPE_CHECKING:
    from earful.models.campplus.form import Form
    from earful.models.interface import Network
    from earful.models.loader import Loader

_DEFAULT_THRESHOLD = 0.33
"""docs/speakers.md says where it comes from."""
_ROW_SECONDS = 0.02
_NOTHING = np.zeros(0, np.float32)


class CamPlusPlus(Model[Embedding]):
    piece_lengths = PieceLengths(whole=100 * RATE, shortest=96 * RATE, longest=100 * RATE)
    has_8_bit_form = False  # Its products are so narrow that rounding their inputs would cost what it gains.

    def __init__(self, checkpoint: Path) -> None:
        self.files = self.weights = [checkpoint]

    @cached_property
    def form(self) -> Form:
        """Read on first use, since it takes torch, which cutting audio does not."""
        from earful.models.campplus.form import read_form

        return read_form(self.weights[0])

    @property
    def threshold(self) -> float | None:
        """The similarity from which two recordings are taken for one speaker's, if it is known for these weights."""
        return _DEFAULT_THRESHOLD if sha256_of(self.weights[0]) == DEFAULT_SHA256 else None

    def check(self, options: CallOptions) -> None:
        if options.channels == "split":
            raise SetupError("channels=split: a recording gets one embedding, of its channels mixed.", "channels")
        assert self.form  # Reading it refuses a file that is no CAM++.

    def listen(self, span: Span, in_haste: bool) -> Listener[list[Heard]]:
        return together([_pool(piece, span.options.remove_silence) for piece in span.pieces])

    def assemble(
        self, source_id: str, pieces: Iterable[Heard], warnings: Iterable[str], options: CallOptions
    ) -> Embedding:
        pieces = list(pieces)
        duration = max((piece.start + piece.length for piece in pieces), default=0) / RATE
        if not (pooled := [piece.found for piece in pieces if len(piece.found)]):
            return Embedding(source_id, duration, warnings=tuple(warnings), error=TOO_LITTLE)
        rows, mean, squares = _merged(np.array(pooled, np.float64))
        statistics = np.concatenate([mean, np.sqrt(squares / (rows - 1) + self.form.variance_floor)])
        # Not `@`, which would wake the BLAS library's threads for each clip.
        vector = np.einsum("oi,i->o", self.form.weight, statistics.astype(np.float32)) + self.form.bias
        if not np.isfinite(vector).all():
            return self.failed(source_id, "the model's numbers overflowed; try precision=fp32")
        return Embedding(source_id, duration, round(rows * _ROW_SECONDS, 2), vector, tuple(warnings))

    def failed(self, source_id: str, cause: object) -> Embedding:
        return Embedding(source_id, error=str(cause))

    def network(self, loader: Loader, options: EngineOptions) -> Network:
        from earful.models.campplus.network import CamNetwork

        return CamNetwork(self.form, loader)


def _pool(piece: Piece, remove_silence: bool) -> Listener[Heard]:
    samples = (yield from speech_of(piece.samples)) if remove_silence else sound_of(piece.samples)
    found = (yield Run(samples, None)) if len(samples) >= SHORTEST else _NOTHING
    return Heard(piece.start, len(piece.samples), piece.channel, found)


def _merged(pooled: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The count, means and sums of squared deviations of all the pieces' rows together."""
    width = pooled.shape[1] // 2
    counts, means, squares = pooled[:, :1], pooled[:, 1 : 1 + width], pooled[:, 1 + width :]
    rows = float(counts.sum())
    mean = (counts * means).sum(0) / rows
    return rows, mean, (squares + counts * (means - mean) ** 2).sum(0)
