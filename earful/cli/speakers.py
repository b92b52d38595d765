"""`earful embed` and `earful verify`."""

import json
from typing import Annotated

import typer

from earful.command_line import INPUT_FAILED, command, print_in_utf8, say
from earful.options import EngineOptions


@command
def embed(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Audio or video files.")],
    options: Annotated[EngineOptions, "embed"],
) -> None:
    """Print each file's speaker embedding, as JSON Lines."""
    from earful.cli.progress import reported
    from earful.engine.engine import Engine

    print_in_utf8()
    failures = 0
    with Engine(task="embed", **options.model_dump()) as engine:
        for result in reported(engine.embed_iter(files), len(files), "Embedding"):
            print(json.dumps(result.as_dict(), ensure_ascii=False), flush=True)
            failures += bool(result.error)
    if failures:
        raise typer.Exit(INPUT_FAILED)


@command
def verify(
    first: Annotated[str, typer.Argument(metavar="A", help="A recording of one voice.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    options: Annotated[EngineOptions, "embed"],
    threshold: Annotated[
        float | None,
        typer.Option(min=-1, max=1, help="From this similarity on, it is one speaker. Default: the default model's."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object, for scripts.")] = False,
) -> None:
    """Print the similarity of two voices, from -1 to 1, and whether they are likely to be one speaker's."""
    from earful.cli.progress import reported
    from earful.engine.engine import Engine
    from earful.models.catalog import Choice, open_speaker_model

    with Engine(task="embed", **options.model_dump()) as engine:
        one, other = reported(engine.embed([first, second]), 2, "Embedding")
    if one.error or other.error:
        raise typer.Exit(INPUT_FAILED)
    similarity = one.similarity(other)
    if threshold is None and (threshold := open_speaker_model(Choice.of(options, "embed").name).threshold) is None:
        say("There is no verdict, since this model's threshold is not known. `earful score --trials` finds one.")
    same = None if threshold is None else similarity >= threshold
    if as_json:
        print(json.dumps({"similarity": round(similarity, 6), "threshold": threshold, "same_speaker": same}))
    elif same is None:
        print(f"{similarity:.4f}")
    else:
        print(f"{similarity:.4f} {'same speaker' if same else 'different speakers'} (threshold {threshold:g})")
