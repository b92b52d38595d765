"""A search's repeated work, as CUDA graphs where it has them."""

from collections.abc import Callable, Sequence
from functools import partial

from earful.search.interface import Work
from earful.search.scorers import Scorers


class Steps:
    """`step` takes a number of rows. Each number has a graph with keywords and one without."""

    def __init__(self, step: Callable[[int], None], scorers: Scorers) -> None:
        self._step, self._scorers = step, scorers
        self._graphs: dict[tuple[int, bool], tuple[Work, int]] = {}

    def capture(self, record: Callable[[Work], Work], sizes: Sequence[int], plain_steps: int = 1) -> None:
        """Without scorers a step is so short that a graph holds `plain_steps` of them."""
        self._scorers.keep_in_place()
        for self._scorers.has_keywords in (True, False):
            count = plain_steps if self._scorers.is_idle else 1
            for size in sorted(sizes, reverse=True):
                self._graphs[size, self._scorers.has_keywords] = record(partial(self._repeat, size, count)), count

    @property
    def are_captured(self) -> bool:
        return bool(self._graphs)

    def run(self, size: int, count: int) -> None:
        if self._graphs and self._scorers.suits_graphs:
            graph, held = self._graphs[size, self._scorers.has_keywords]
            for _ in range(-(-count // held)):
                graph()
        else:
            self._repeat(size, count)

    def _repeat(self, size: int, count: int) -> None:
        for _ in range(count):
            self._step(size)
