"""`earful transcribe`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from earful.command_line import INPUT_FAILED, command, print_in_utf8, say
from earful.errors import SetupError
from earful.formats.files import Format, output_paths, render, write_file
from earful.options import EngineOptions
from earful.results import Transcript


@command
def transcribe(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Audio or video files.")],
    options: EngineOptions,
    format: Annotated[Format, typer.Option(help="Text, JSON with word times, or subtitles.")] = "text",
    output_dir: Annotated[
        Path | None, typer.Option(help="Write a file for each input here, and print nothing.")
    ] = None,
) -> None:
    """Print the transcript of each file."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from earful.models.catalog import open_model

    # What can be refused is refused before torch is imported.
    if format in ("srt", "vtt") and len(files) > 1 and not output_dir:
        raise SetupError("Subtitles for several files need --output-dir.")
    open_model(options.model).languages.script(options.language)
    if output_dir:
        try:
            output_dir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot write to {output_dir}: {error.strerror}.") from None
    from earful.engine.engine import Engine

    print_in_utf8()
    console, failures = Console(stderr=True, soft_wrap=True), 0
    outputs = iter(output_paths(files, output_dir, format) if output_dir else ())
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # On a terminal, results go above the bar.
    )
    with Engine(**options.model_dump()) as engine, progress:
        for result in progress.track(engine.transcribe_iter(files), len(files), description="Transcribing"):
            failures += not _deliver(result, format, next(outputs, None), named=len(files) > 1)
    if failures:
        raise typer.Exit(INPUT_FAILED)


def _deliver(result: Transcript, format: Format, output: Path | None, named: bool) -> bool:
    """Returns whether the user got a transcript."""
    for message in [result.error] if result.error else result.warnings:
        say(f"{result.id}: {message}")
    if result.error and format != "json":
        return False
    text = render(result, format)
    if output is None:
        print(f"{result.id}\t{text}" if named and format == "text" else text, end="", flush=True)
        return not result.error
    if problem := write_file(output, text):
        say(f"{result.id}: {problem}")
    return not problem and not result.error
