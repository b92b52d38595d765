"""`earful transcribe`."""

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
    options: Annotated[EngineOptions, "transcribe"],
    format: Annotated[Format, typer.Option(help="Text, JSON with word times, or subtitles.")] = "text",
    output_dir: Annotated[
        Path | None, typer.Option(help="Write a file for each input here, and print nothing.")
    ] = None,
) -> None:
    """Print the transcript of each file."""
    from earful.cli.progress import reported
    from earful.models.catalog import Choice

    # What can be refused is refused before torch is imported.
    if format in ("srt", "vtt") and len(files) > 1 and not output_dir:
        raise SetupError("Subtitles for several files need --output-dir.")
    if format in ("srt", "vtt") and not options.word_times:
        raise SetupError("Subtitles need word times.")
    Choice.of(options, "transcribe").check(options)
    if output_dir:
        try:
            output_dir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot write to {output_dir}: {error.strerror}.") from None
    from earful.engine.engine import Engine

    print_in_utf8()
    outputs, failures = iter(output_paths(files, output_dir, format) if output_dir else ()), 0
    with Engine(**options.model_dump()) as engine:
        results = engine.transcribe_iter(files, word_times=options.word_times and format != "text")
        for result in reported(results, len(files), "Transcribing"):
            failures += not _deliver(result, format, next(outputs, None), named=len(files) > 1)
    if failures:
        raise typer.Exit(INPUT_FAILED)


def _deliver(result: Transcript, format: Format, output: Path | None, named: bool) -> bool:
    """Returns whether the user got a transcript."""
    if result.error and format != "json":
        return False
    text = render(result, format)
    if output is None:
        print(f"{result.id}\t{text}" if named and format == "text" else text, end="", flush=True)
        return not result.error
    if problem := write_file(output, text):
        say(f"{result.id}: {problem}")
    return not problem and not result.error
