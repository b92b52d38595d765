"""How much work is under way at once, chosen from the machine."""

from typing import NamedTuple

from earful.options import ServeOptions
from earful.ray_cluster import Placement

INGRESS_REPLICAS_PER_GPU = 10
"""An ingress replica decodes about 250 clips a second, and a large GPU transcribes ten times as many."""


class Sizing(NamedTuple):
    ingress_replicas: int
    call_seconds: int
    """The most audio in one call of gathered clips."""
    calls: int
    """Such calls under way from each ingress replica."""
    span_seconds: int
    spans_ahead: int
    """The spans of one long recording that are under way."""
    long_recordings: int
    """Those that each ingress replica works on at once."""
    files_at_once: int
    """Of one request."""
    streams: int
    """The live ones that each ingress replica holds, unless the user says otherwise."""


def choose_sizing(options: ServeOptions, placement: Placement, cores: int) -> Sizing:
    if not placement.on_gpu:
        # Calls cost little beside a CPU's batches, and clips that travel apart come back sooner.
        return Sizing(
            options.ingress_replicas or 1,
            40,
            calls=32,
            span_seconds=40,
            spans_ahead=6,
            long_recordings=8,
            files_at_once=16,
            streams=64,
        )
    # The other cores are for the model's own process, HAProxy and Ray.
    replicas = options.ingress_replicas or max(min(cores * 5 // 8, INGRESS_REPLICAS_PER_GPU * placement.fewest), 1)
    # A call takes as much of the model process's time as several clips do, so few calls carry many.
    return Sizing(
        replicas,
        300,
        calls=2,
        span_seconds=240,
        spans_ahead=8,
        long_recordings=max(8 // replicas, 2),
        files_at_once=128,
        streams=500,
    )
