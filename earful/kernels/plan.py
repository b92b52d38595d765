"""How batches are shaped on a device: their sizes, and how many are under way at once."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

from earful.kernels.packing import Geometry

CPU_BATCH_SECONDS = 40
_CPU_STEP_SAMPLES = 10_240


class Footprint(NamedTuple):
    """What sizes a network's batches on a GPU."""

    bytes_per_row: int
    """An upper estimate: the widest activations, held by both the graphs and the eager warm-up, and the lanes."""
    widest_row: int
    """The most values that a row has in any one tensor."""
    tiles_per_multiprocessor: int = 1
    """More for a light network, or launching would take as long as running."""

    @property
    def most_rows(self) -> int:
        """Kernels count a tensor's values in 32 bits. Half is left for rounding a batch up."""
        return 2**30 // self.widest_row


@dataclass(frozen=True)
class Plan:
    row_sizes: tuple[int, ...]
    """A batch runs at the first of these that holds it, so only these shapes are ever compiled for."""
    budget: int
    """The rows that a batch of several clips is filled up to. One long clip may take more."""
    slot_sizes: tuple[int, ...]
    """The same as `row_sizes` for the number of clips in the search."""
    lanes: int
    """Batches under way at once."""
    steps_per_launch: int
    steps_per_row: float
    """How many search steps to queue, per row still to go, before looking whether all clips have ended."""

    @property
    def max_rows(self) -> int:
        return self.row_sizes[-1]

    def rows_for(self, cost: int) -> int:
        return size_for(self.row_sizes, cost)

    def steps_for(self, rows_left: int, at_least: int = 1) -> int:
        launches = math.ceil(max(rows_left * self.steps_per_row, at_least) / self.steps_per_launch)
        return launches * self.steps_per_launch

    def slots_for(self, clips: int) -> int:
        return size_for(self.slot_sizes, clips)


def gpu_plan(max_rows: int, geometry: Geometry) -> Plan:
    """One batch is copied in while the next is encoded and a third is searched.

    Speech takes about half a step per row, so most batches need a single look from the host.
    """
    rows = sizes_up_to(max_rows, step=geometry.cost(0) if geometry.window else 128, growth=1.25)
    return Plan(
        rows, rows[-1], sizes_up_to(rows[-1] // geometry.cost(0), 8, 3), 3, steps_per_launch=16, steps_per_row=0.6
    )


def cpu_plan(budget: int, longest_clip: int, geometry: Geometry) -> Plan:
    """Spare rows and steps cost their full price here, and looking costs nothing."""
    step = geometry.cost(0) if geometry.window else max(_CPU_STEP_SAMPLES // geometry.row_samples, 16)
    rows = sizes_up_to(max(budget, longest_clip), step, growth=1.04)
    slots = sizes_up_to(rows[-1] // geometry.cost(0), 1, 1.3)
    return Plan(rows, size_for(rows, budget), slots, 1, steps_per_launch=1, steps_per_row=0)


def size_for(sizes: tuple[int, ...], count: int) -> int:
    """The first that holds so many."""
    return sizes[bisect_left(sizes, count)]


def sizes_up_to(largest: int, step: int, growth: float) -> tuple[int, ...]:
    """Multiples of `step` that grow by about `growth`, up to the first that holds `largest`."""
    largest += -largest % step
    sizes = [step]
    while sizes[-1] < largest:
        sizes.append(min(max(sizes[-1] + step, int(sizes[-1] * growth) // step * step), largest))
    return tuple(sizes)
