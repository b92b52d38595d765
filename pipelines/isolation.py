"""Reading in a child process, so that a file which crashes its decoder fails alone.

Handing the audio over costs time, so a task does this only when Ray runs it again.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator

from pipelines.plan import Input
from pipelines.reading import End, Event, Reader


def isolated_events(reader: Reader, recordings: list[list[Input]]) -> Iterator[Event]:
    """The same as `reader.events`. Where the child dies, the rest of that recording fails and a new child goes on."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    while recordings:
        ended = 0
        command = [sys.executable, "-m", __name__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
            assert child.stdin and child.stdout
            with child.stdin:
                pickle.dump((reader, recordings), child.stdin)
            while recordings:
                try:
                    event = pickle.load(child.stdout)
                except (EOFError, pickle.UnpicklingError):
                    status = child.wait()
                    cause = f"crashed ({signal.strsignal(-status)})" if status < 0 else "hung or crashed"
                    yield from [End(error=f"its decoder {cause}")] * (len(recordings[0]) - ended)
                    recordings = recordings[1:]
                    break
                if isinstance(event, Exception):
                    raise event
                yield event
                if isinstance(event, End) and (ended := ended + 1) == len(recordings[0]):
                    recordings, ended = recordings[1:], 0


def _serve() -> None:
    reader, recordings = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "wb") as parent:
        os.dup2(2, 1)  # A library may print.
        try:
            for event in reader.events(recordings):
                pickle.dump(event, parent, pickle.HIGHEST_PROTOCOL)
                parent.flush()
        except Exception as error:
            pickle.dump(error, parent)


if __name__ == "__main__":
    _serve()
