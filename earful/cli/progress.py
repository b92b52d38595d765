"""The progress bar of the commands that take files."""

import sys
from collections.abc import Iterable, Iterator

from earful.command_line import say
from earful.models.interface import Result


def reported(results: Iterable[Result], total: int, doing: str) -> Iterator[Result]:
    """The same results, under a bar, with each one's error or warnings said."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # On a terminal, results go above the bar.
    ) as progress:
        for result in progress.track(results, total, description=doing):
            for message in [result.error] if result.error else result.warnings:
                say(f"{result.id}: {message}")
            yield result
