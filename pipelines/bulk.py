"""The bulk job's command."""

from typing import Annotated

import typer

from earful.command_line import INPUT_FAILED, command, new_app
from earful.options import BulkOptions


@command
def bulk(
    input: Annotated[str, typer.Argument(help="A folder, a quoted pattern, a manifest or a shard; a path or a URI.")],
    output: Annotated[str, typer.Argument(help="A folder for the Parquet files: a new one, or one to resume.")],
    options: BulkOptions,
) -> None:
    """Transcribe or embed many recordings, to Parquet with Ray Data, on every GPU of the cluster."""
    from pipelines.job import run_job

    if run_job(input, output, options):
        raise typer.Exit(INPUT_FAILED)


if __name__ == "__main__":
    main = new_app()
    main.command()(bulk)
    main()
