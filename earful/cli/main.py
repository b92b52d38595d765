"""The list of commands."""

from earful.cli.export import export
from earful.cli.lm import lm
from earful.cli.score import score
from earful.cli.serve import serve
from earful.cli.speakers import embed, verify
from earful.cli.transcribe import transcribe
from earful.command_line import new_app
from pipelines.bulk import bulk

run = new_app(help="Speech-to-text and speaker embeddings for files, folders and HTTP clients.", no_args_is_help=True)
for each in (transcribe, embed, verify, bulk, score, export, lm, serve):
    run.command()(each)
