"""`earful serve`."""

from earful.command_line import command
from earful.options import ServeOptions


@command
def serve(options: ServeOptions) -> None:
    """Serve OpenAI's audio API, speaker embeddings, live streams and a web page. EARFUL_API_KEY sets a key."""
    from app.server import run

    run(options)
