"""`earful export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from earful.command_line import INPUT_FAILED, command, print_in_utf8, say
from earful.errors import SetupError
from earful.formats.files import output_paths, render, write_file

if TYPE_CHECKING:
    from earful.formats.output.folder import Output


@command
def export(
    output: Annotated[str, typer.Argument(help="A bulk job's output.")],
    format: Annotated[
        Literal["jsonl", "csv", "kaldi", "srt", "vtt"], typer.Option(help="kaldi is a data folder's `text` file.")
    ] = "jsonl",
    output_dir: Annotated[
        Path | None, typer.Option(help="The folder for subtitles, a file for each recording.")
    ] = None,
) -> None:
    """Print a bulk job's rows as JSON Lines, CSV or Kaldi text, or write their subtitles."""
    from earful.formats.output import export as forms
    from earful.formats.output.folder import open_output

    if (format in ("srt", "vtt")) != (output_dir is not None):
        raise SetupError("--output-dir is needed for subtitles. The other formats go to standard output.")
    folder = open_output(output)
    if not folder.is_finished():
        say("The job has not finished, so these are only the rows so far.")
    if format in ("srt", "vtt"):
        assert output_dir
        _write_subtitles(folder, output_dir, format)
    else:
        print_in_utf8()
        {"jsonl": forms.write_json_lines, "csv": forms.write_csv, "kaldi": forms.write_kaldi_text}[format](
            folder, sys.stdout
        )
    if failed := sum(len(part) - part["error"].null_count for _, part in folder.read(["error"])):
        say(f"Inputs that failed, and have no transcript: {failed}.")


def _write_subtitles(folder: "Output", output_dir: Path, format: Literal["srt", "vtt"]) -> None:
    from earful.audio.decode import EXTENSIONS
    from earful.formats.output.export import recording_names, recordings

    names = recording_names(folder)
    # An id is the user's text, so it only ever names a file below the folder, and keeps any dots of its own.
    files = ["/" + name.replace("\0", "_") + ".wav" * (Path(name).suffix.lower() not in EXTENSIONS) for name in names]
    paths, failures = dict(zip(names, output_paths(files, output_dir, format), strict=True)), 0
    for recording in recordings(folder):
        if recording.id in paths and (problem := write_file(paths[recording.id], render(recording, format))):
            say(f"{recording.id}: {problem}")
            failures += 1
    if failures:
        raise typer.Exit(INPUT_FAILED)
