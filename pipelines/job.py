"""The bulk job on Ray Data: prepare on CPU workers, infer on the model actors, assemble, write."""

import logging
import os
import shutil
import warnings
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet
import ray

from earful import ray_cluster
from earful.engine.actor import ModelActor
from earful.errors import SetupError
from earful.options import ClusterOptions
from pipelines.inputs import audio_files, groups
from pipelines.stages import Stages

_UNFINISHED = "_unfinished"
"""Ray writes files in place, so they are written here, where Parquet readers do not look."""


class Summary(NamedTuple):
    files: int
    failures: int
    audio_seconds: float


def run_job(folder: Path, output: Path, options: ClusterOptions) -> Summary:
    files = audio_files(folder)
    options = ray_cluster.for_workers(options)
    unfinished = _claim(output)
    stages = Stages(options, folder, unfinished / "_parts")
    started = not ray_cluster.has_cluster()
    ray_cluster.connect(log_to_driver=False)
    try:
        with ray_cluster.actor_setup_errors():
            _transcripts(files, stages).write_parquet(str(unfinished))
    finally:
        if started:
            ray.shutdown()
    for number, row in enumerate(stages.join_parts()):
        pyarrow.parquet.write_table(row, unfinished / f"long-{number:06}.parquet")
    for part in unfinished.glob("*.parquet"):
        part.rename(output / part.name)
    shutil.rmtree(unfinished)
    written = pyarrow.dataset.dataset(output).to_table(["duration", "error"])
    return Summary(len(written), pc.count(written["error"]).as_py(), pc.sum(written["duration"]).as_py())


def _claim(output: Path) -> Path:
    try:
        if output.exists() and any(entry.name != _UNFINISHED for entry in output.iterdir()):
            raise SetupError(f"{output} is not empty. Give a new folder, so that no file's row appears twice.")
        shutil.rmtree(output / _UNFINISHED, ignore_errors=True)
        (output / _UNFINISHED).mkdir(parents=True)
    except OSError as error:
        raise SetupError(f"Cannot write to {output}: {error.strerror}.") from None
    return output / _UNFINISHED


def _transcripts(files: list[Path], stages: Stages) -> ray.data.Dataset:
    options = stages.options
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # Nothing else limits restarts yet.
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    placement = ray_cluster.place_model(options, can_grow=False)
    actors, resources = placement.most, placement.resources
    tasks = [pa.table({"paths": [list(map(os.fsencode, group))]}) for group in groups(files)]
    return (
        ray.data.from_arrow(tasks)
        .map_batches(stages.prepare, batch_format="pyarrow", batch_size=None)
        .map_batches(
            ModelActor,
            fn_constructor_args=[options],
            batch_format="pyarrow",
            batch_size=1,
            # Overlapping calls share the engine's batches, so the device never waits between rows.
            compute=ray.data.ActorPoolStrategy(
                size=actors, max_concurrent_calls_per_actor=3, enable_true_multi_threading=True
            ),
            # Ray's default is to retry for ever.
            max_restarts=3,
            max_task_retries=3,
            **resources,
        )
        .map_batches(stages.assemble, batch_format="pyarrow", batch_size=None)
    )
