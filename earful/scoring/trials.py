"""Speaker verification: cosine scores, the equal error rate and the least detection cost."""

from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from earful.errors import SetupError

Floats = npt.NDArray[np.floating]

_PAIRS_AT_ONCE = 2048
"""So that the gathered vectors stay in the cache."""
_TICKS = (0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 40)


def cosines(vectors: Floats, pairs: npt.NDArray[np.intp]) -> Floats:
    """NaN for a pair with a vector of NaNs."""
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    blocks = (pairs[at : at + _PAIRS_AT_ONCE] for at in range(0, len(pairs), _PAIRS_AT_ONCE))
    return np.concatenate([np.einsum("ij,ij->i", units[block[:, 0]], units[block[:, 1]]) for block in blocks])


class Tradeoff(NamedTuple):
    """The shares of errors when scores from each threshold on are accepted. The last accepts nothing."""

    thresholds: Floats
    misses: Floats
    false_alarms: Floats

    @classmethod
    def of(cls, scores: Floats, is_target: npt.NDArray[np.bool_]) -> "Tradeoff":
        if is_target.all() or not is_target.any():
            raise SetupError("Error rates need both target and non-target trials.")
        thresholds = np.unique(scores)
        thresholds = np.append(thresholds, np.nextafter(thresholds[-1], np.inf))
        targets, others = np.sort(scores[is_target]), np.sort(scores[~is_target])
        misses, rejected = (np.searchsorted(each, thresholds) / len(each) for each in (targets, others))
        return cls(thresholds, misses, 1 - rejected)

    def equal_error(self) -> tuple[float, float]:
        """The rate at which the curves cross, and the threshold there."""
        lead = self.misses - self.false_alarms
        after = int(np.argmax(lead >= 0))
        around = slice(after - 1, after + 1)
        rate = float(np.interp(0, lead[around], self.misses[around]))
        return rate, float(self.thresholds[around].mean())

    def least_cost(self, target_prior: float) -> tuple[float, float]:
        """minDCF with both costs 1, as a share of the better fixed answer's cost, and its threshold."""
        costs = target_prior * self.misses + (1 - target_prior) * self.false_alarms
        return float(costs.min() / min(target_prior, 1 - target_prior)), float(self.thresholds[costs.argmin()])

    def plot(self, path: Path) -> None:
        """The DET curve, in the format that the file's extension names."""
        from matplotlib.figure import Figure

        def deviates(shares: Floats) -> list[float]:
            return list(map(NormalDist().inv_cdf, np.clip(shares, 1e-7, 1 - 1e-7).tolist()))

        # A million points look no different from the corners among them.
        steps = np.flatnonzero(np.diff(self.misses))
        corners = np.unique(np.concatenate([steps, steps + 1]))
        rate, ticks = self.equal_error()[0], deviates(np.array(_TICKS) / 100)
        figure = Figure(figsize=(6, 6), layout="constrained")
        axes = figure.add_subplot(xlabel="False alarms, %", ylabel="Misses, %", title="Detection error trade-off")
        axes.plot(deviates(self.false_alarms[corners]), deviates(self.misses[corners]))
        axes.plot(*deviates(np.array([rate, rate])), "o", label=f"EER {100 * rate:.2f}%")
        axes.set_xticks(ticks, list(map(str, _TICKS)))
        axes.set_yticks(ticks, list(map(str, _TICKS)))
        axes.set(xlim=(ticks[0], 0), ylim=(ticks[0], 0))
        axes.grid()
        axes.legend()
        try:
            figure.savefig(path)
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None
