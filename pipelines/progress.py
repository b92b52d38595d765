"""The progress bar, or a line now and then where there is no terminal; and what the run's pace was."""

import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from earful.command_line import say
from pipelines.stages import Delivery

_LINE_SECONDS = 20
_BAR_SECONDS = 0.25
_IDLE_SHARE = 0.15


def span_of(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 100
        else f"{seconds / 60:.1f} min"
        if seconds < 3600
        else f"{seconds / 3600:,.1f} h"
    )


class Pace:
    """Counted from the first delivery, since loading the model is not part of it."""

    def __init__(self, share_done: Callable[[], float], actors: int) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("loading the model", total=None)
        self._share_done, self._actors = share_done, actors
        self._shown = time.monotonic()
        self._first = self._last = self._first_seconds = self._idle_seconds = 0.0
        self.audio_seconds = 0.0

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def add(self, delivery: Delivery) -> None:
        self._last = now = time.monotonic()
        self.audio_seconds += delivery.seconds
        self._idle_seconds += delivery.idle_seconds
        if not self._first:
            self._first, self._first_seconds = now, self.audio_seconds
        if now - self._shown < (_LINE_SECONDS if self._bar.disable else _BAR_SECONDS):
            return
        self._shown, share = now, self._share_done()
        text = f"{span_of(self.audio_seconds)} of audio"
        if self.speed and share:
            text += (
                f", {self.speed:,.0f}x real time, {span_of(self.audio_seconds * (1 - share) / share / self.speed)} left"
            )
        if self._bar.disable:
            say(f"{share:.0%}: {text}")
        self._bar.update(self._task, total=1, completed=share, description=text)

    @property
    def speed(self) -> float | None:
        """Times real time, once there is enough to tell."""
        seconds = self._last - self._first
        return (self.audio_seconds - self._first_seconds) / seconds if seconds > 3 else None

    def verdict(self) -> str:
        if not self.speed:
            return "Starting up was the limit: the job was too short for decoding or the model to be."
        idle = min(self._idle_seconds / self._actors / (self._last - self._first), 1)
        pace = f"Once started it ran at {self.speed:,.1f}x real time."
        if idle < _IDLE_SHARE:
            return f"{pace} The model was the limit: it waited for audio {idle:.0%} of the time."
        return f"{pace} Decoding was the limit: the model waited for audio {idle:.0%} of the time. See --data-cpus."
