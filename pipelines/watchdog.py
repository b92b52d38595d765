"""Turning a hang into a crash, which a job recovers from."""

import math
import os
import threading
import time
from collections.abc import Iterator
from typing import TypeVar

HUNG_SECONDS = 300

Step = TypeVar("Step")


def ending_on_a_hang(steps: Iterator[Step]) -> Iterator[Step]:
    """The process ends if one step takes too long. Time that the consumer takes does not count."""
    deadline, finished = math.inf, threading.Event()

    def watch() -> None:
        while not finished.wait(HUNG_SECONDS / 10):
            if time.monotonic() > deadline:
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        deadline = time.monotonic() + HUNG_SECONDS
        for step in steps:
            deadline = math.inf
            yield step
            deadline = time.monotonic() + HUNG_SECONDS
    finally:
        finished.set()
