"""A bulk job from its command line to its summary."""

import gc
import signal
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray

from earful import ray_cluster
from earful.command_line import say
from earful.errors import EarfulError, SetupError
from earful.formats.manifests import read_inputs
from earful.formats.output.folder import Output
from earful.formats.output.references import clips_to_score
from earful.formats.output.schema import embedding_schema, transcript_schema
from earful.models.catalog import Choice, hash_of, open_speaker_model, revision_of
from earful.options import BulkOptions, settings_of
from earful.scoring.errors import score
from earful.stores import Stores
from pipelines.cluster import check_nodes, choose_sizing, wait_for_gpus
from pipelines.collector import Collector
from pipelines.dataset import deliveries
from pipelines.plan import Input, Plan, make_plan
from pipelines.progress import Pace, span_of
from pipelines.reading import Reader
from pipelines.shares import pack, share_out
from pipelines.stages import Stages

_RAYS_COPY = "/runtime_resources/working_dir_files/"
_FAILURES_SHOWN = 3
_LONGEST_SPAN_SECONDS = 600


def run_job(given_input: str, given_output: str, options: BulkOptions) -> int:
    """Returns how many of the inputs have failed, in this run or an earlier one."""
    started, stores = time.monotonic(), Stores()
    source, output = stores.add(given_input), Output(stores.add(given_output), stores)
    if _RAYS_COPY in output.location + "/":
        raise SetupError(f"{output.location} is in Ray's temporary copy of the working folder. Give an absolute path.")
    gc.set_threshold(1_000_000)  # There may be millions of small tuples, none of them garbage.
    items = read_inputs(source, options, stores)
    options = ray_cluster.for_workers(options)
    Choice.of(options, options.task).check(options)
    with output.claimed():
        record = _record(output, options)
        plan = make_plan(items, output, stores, options.retry_failed)
        if plan.done:
            say(f"{output.location} already has {plan.done:,} of the {len(items):,} inputs.")
        if plan.vanished:
            say(f"The files of {plan.vanished:,} of those are gone; their rows stay.")
        failures = plan.failed
        if plan.todo:
            output.write_record(record | {"finished": False})
            failures += _run(plan, output, stores, options, started)
        if not output.is_finished():
            output.write_record(record | {"finished": True})
    if failures:
        say(f"{failures:,} of the inputs failed. The `error` column has each cause, and --retry-failed redoes them.")
    if options.task == "transcribe" and (referenced := {item.id for item in items if item.reference}):
        say(score(clips_to_score(output, None, referenced)[0]).words.kaldi_line("WER"))
    return failures


def _record(output: Output, options: BulkOptions) -> dict[str, Any]:
    """An output that holds rows takes no others that were made differently."""
    choice, shaping = Choice.of(options, options.task), settings_of(options.task) - {"model", "speaker_model"}
    settings, revision = options.model_dump(include={"task", "precision", *shaping}), revision_of(choice.open())
    if settings.get("lm"):  # by content, like the model
        settings["lm"] = hash_of([Path(settings["lm"])])
    if "keywords" in settings:
        settings["keywords"] = sorted(settings["keywords"])
    if (earlier := output.record()) and output.parts():
        output.require(options.task, "This job")
        differences = [
            f"{name}={was!s:.80} (not {settings.get(name)!s:.80})"
            for name, was in earlier["settings"].items()
            if settings.get(name) != was
        ]
        if earlier["revision"] != revision:
            differences.append(f"the model {earlier['model']} at revision {earlier['revision']} (not {revision})")
        if differences:
            raise SetupError(f"{output.location} was made with {' and '.join(differences)}. Give another output.")
    return {"earful_version": version("earful"), "model": choice.name, "revision": revision, "settings": settings}


def _schema(options: BulkOptions) -> pa.Schema:
    if options.task == "transcribe":
        return transcript_schema(options)
    return embedding_schema(open_speaker_model(Choice.of(options, "embed").name).form.dimensions)


def _run(plan: Plan, output: Output, stores: Stores, options: BulkOptions, started: float) -> int:
    joins = ray_cluster.has_cluster()
    ray_cluster.silence()
    ray_cluster.connect(joins, log_to_driver=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # What has arrived is saved on the way out.
    collector = Collector(plan, output)
    try:
        with ray_cluster.actor_setup_errors():
            placement = ray_cluster.place_model(options, can_grow=joins)
            if joins and not placement.on_gpu and options.device == "auto":
                say("The cluster has no GPU now, so the model runs on a CPU. --gpus asks for some.")
            wait_for_gpus(placement)
            if joins:
                check_nodes(plan.todo, stores, [Choice.of(options, options.task).name, options.lm or ""])
            with Pace(lambda: collector.share_done, placement.fewest) as pace:
                while collector.waiting:
                    todo = [each for each in plan.todo if each.item.id in collector.waiting]
                    _one_pass(todo, stores, options, placement, collector, pace)
    except KeyboardInterrupt:
        say(f"Stopped with {len(collector.waiting):,} inputs to go. The same command resumes.")
        raise
    finally:
        collector.save()
        ray.shutdown()
    took = span_of(time.monotonic() - started)
    say(f"Wrote {len(plan.todo):,} rows to {output.location}: {span_of(pace.audio_seconds)} of audio in {took}.")
    say(pace.verdict())
    for name, error in sorted(collector.failures)[:_FAILURES_SHOWN]:
        say(f"{name}: {error}")
    return len(collector.failures)


def _one_pass(
    todo: list[Input],
    stores: Stores,
    options: BulkOptions,
    placement: ray_cluster.Placement,
    collector: Collector,
    pace: Pace,
) -> None:
    """Ray repeats the work of a lost process or node. Where it cannot, another pass does, while passes get anywhere."""
    sizing = choose_sizing(options, placement, sum(collector.waiting.values()))
    shares = [pack(share) for share in share_out(todo, collector.waiting, sizing.share_seconds)]
    span_seconds = min(sizing.row_seconds // 4, _LONGEST_SPAN_SECONDS)
    reader = Reader(options, stores, span_seconds, max(sizing.data_cpus // len(shares), 1))
    stages = Stages(reader, sizing.row_seconds, _schema(options))
    collector.start_again()
    cause = "its inputs did not come back"
    try:
        for delivery in deliveries(shares, stages, placement, sizing.data_cpus):
            collector.add(delivery, stages)
            pace.add(delivery)
    except ray.exceptions.RayError as error:
        if ray_cluster.setup_error_in(error):
            raise
        cause = str(error).strip().rpartition("\n")[2]
    if len(collector.waiting) == len(todo):
        raise EarfulError(f"The job stopped with {len(todo):,} inputs to go: {cause}. The same command resumes it.")
    if collector.waiting:
        say(f"Going on with the {len(collector.waiting):,} inputs that are left, after: {cause}")
