"""The bulk job's command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from earful.command_line import INPUT_FAILED, command, new_app, say
from earful.options import ClusterOptions


@command
def bulk(
    folder: Annotated[Path, typer.Argument(help="A folder of audio files, searched with its subfolders.")],
    output: Annotated[Path, typer.Argument(help="A new or empty folder, for the Parquet files.")],
    options: ClusterOptions,
) -> None:
    """Transcribe a folder to Parquet with Ray Data, on every GPU of the cluster."""
    from pipelines.job import run_job

    started = time.monotonic()
    summary = run_job(folder.absolute(), output.absolute(), options)
    seconds = time.monotonic() - started
    say(f"Wrote {summary.files} rows to {output}: {summary.audio_seconds / 60:.1f} min of audio in {seconds:.0f} s.")
    if summary.failures:
        say(f"{summary.failures} of the files failed; the `error` column has each cause.")
        raise typer.Exit(INPUT_FAILED)


if __name__ == "__main__":
    main = new_app()
    main.command()(bulk)
    main()
