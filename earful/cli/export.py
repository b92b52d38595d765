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
        Literal["jsonl", "csv", "kaldi", "srt", "vtt", "ark"],
        typer.Option(help="kaldi is a data folder's `text` file. ark is Kaldi's ark and scp, for embeddings."),
    ] = "jsonl",
    output_dir: Annotated[Path | None, typer.Option(help="The folder for subtitles, or for ark and scp files.")] = None,
    utt2spk: Annotated[str | None, typer.Option(help="Kaldi's file. It adds a vector for each speaker to ark.")] = None,
) -> None:
    """Print a bulk job's rows as JSON Lines, CSV or Kaldi text, or write their subtitles or Kaldi vectors."""
    from earful.formats.output import export as forms
    from earful.formats.output.folder import open_output

    folder = open_output(output)
    if format != "jsonl":
        folder.require("embed" if format == "ark" else "transcribe", f"--format {format}")
    if (format in ("srt", "vtt", "ark")) != (output_dir is not None):
        raise SetupError("--output-dir is needed for subtitles and ark. The other formats go to standard output.")
    if utt2spk and format != "ark":
        raise SetupError("--utt2spk is for --format ark.")
    if not folder.is_finished():
        say("The job has not finished, so these are only the rows so far.")
    if output_dir is None:
        print_in_utf8()
        {"jsonl": forms.write_json_lines, "csv": forms.write_csv, "kaldi": forms.write_kaldi_text}[format](
            folder, sys.stdout
        )
    elif format in ("srt", "vtt"):
        _write_subtitles(folder, output_dir, format)
    else:
        _write_vectors(folder, output_dir, utt2spk)
    if failed := sum(len(part) - part["error"].null_count for _, part in folder.read(["error"])):
        say(f"Inputs that failed, and have no result: {failed}.")


def _write_vectors(folder: "Output", output_dir: Path, utt2spk: str | None) -> None:
    """Under the names that Kaldi's x-vector recipes use."""
    from earful.cli.trials import speakers_of
    from earful.formats.output.export import kaldi_keys
    from earful.formats.output.vectors import read_vectors, write_archive
    from earful.stores import explained

    clips = read_vectors(folder)
    speakers, counts = speakers_of(clips, utt2spk) if utt2spk else (None, [])
    with explained(f"write to {output_dir}"):
        output_dir.mkdir(parents=True, exist_ok=True)
        write_archive(clips, output_dir / "xvector.ark")
        if speakers:
            write_archive(speakers, output_dir / "spk_xvector.ark")
            lines = (f"{key} {counts[line]}\n" for key, line in kaldi_keys(speakers.ids).items() if counts[line])
            (output_dir / "num_utts.ark").write_text("".join(lines), "utf-8")


def _write_subtitles(folder: "Output", output_dir: Path, format: Literal["srt", "vtt"]) -> None:
    from earful.audio.decode import EXTENSIONS
    from earful.formats.output.export import recording_names, recordings

    if not folder.settings()["word_times"]:
        raise SetupError(f"Subtitles need word times, and {folder.location} was made without.")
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
