"""The job on Ray Data: prepare on CPU workers, infer on the model actors, assemble."""

import logging
import pickle
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import ray
from ray.data import Datasource, ExecutionResources, ReadTask
from ray.data.block import BlockMetadata

from earful.audio.samples import RATE
from earful.engine.actor import ModelActor
from earful.ray_cluster import Placement
from pipelines.stages import Delivery, Stages

_RETRIES = 5
"""Ray's default is to try for ever."""


class _Shares(Datasource):
    def __init__(self, shares: list[bytes], stages: Stages) -> None:
        super().__init__()
        self._shares, self._stages = shares, stages

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None)
        return [ReadTask(partial(self._stages.prepare, share), unknown) for share in self._shares]


def deliveries(shares: list[bytes], stages: Stages, placement: Placement, data_cpus: int) -> Iterator[Delivery]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # Nothing else limits retries yet.
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1 << 20  # Less than a row, so that each leaves its task at once.
    # Decoders would otherwise fill half of the object store. This leaves each process a few rows in hand.
    rows = 6 * data_cpus + 24 * placement.most
    context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=rows * stages.row_seconds * RATE * 4
    )
    # Overlapping calls share the engine's batches, so the device never waits between rows.
    actors = ray.data.ActorPoolStrategy(
        min_size=placement.fewest,
        max_size=placement.most,
        max_concurrent_calls_per_actor=3,
        max_tasks_in_flight_per_actor=4,
        enable_true_multi_threading=True,
    )
    dataset = (
        ray.data.read_datasource(
            _Shares(shares, stages),
            override_num_blocks=len(shares),
            compute=ray.data.TaskPoolStrategy(size=data_cpus),
            ray_remote_args={"max_retries": _RETRIES},
        )
        .map_batches(
            ModelActor,
            fn_constructor_args=[stages.reader.options, [stages.reader.choice]],
            batch_format="pyarrow",
            batch_size=1,
            compute=actors,
            max_task_retries=_RETRIES,
            **placement.resources,
        )
        .map_batches(stages.assemble, batch_format="pyarrow", batch_size=None)
    )
    for bundle in dataset.iter_internal_ref_bundles():
        for block in ray.get(list(bundle.block_refs)):
            yield from map(pickle.loads, block["delivery"].to_pylist() if len(block) else ())
