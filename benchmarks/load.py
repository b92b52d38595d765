"""A server on 127.0.0.1, and a bounded load of real uploads for it."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.memory import memory_of
from earful.machine import free_port

_CLIENTS_PER_PROCESS = 128
_HEADERS = {"Content-Type": "multipart/form-data; boundary=earful-benchmark"}


class Answer(NamedTuple):
    sent: float
    received: float
    text: str


class Load(NamedTuple):
    answers: list[Answer]

    @property
    def seconds(self) -> float:
        return max(answer.received for answer in self.answers) - min(answer.sent for answer in self.answers)

    @property
    def latencies(self) -> list[float]:
        return [answer.received - answer.sent for answer in self.answers]

    @property
    def texts(self) -> list[str]:
        return [answer.text for answer in self.answers]


class Server(NamedTuple):
    port: int
    process: psutil.Process
    start_seconds: float

    def load(self, files: list[Path], clients: int, route: str = "transcriptions") -> Load:
        """Each client sends its next file when the last is answered. Any status but 200 is an error."""
        processes = -(-clients // _CLIENTS_PER_PROCESS)
        if processes == 1:
            return Load(_send(self.port, route, files, clients, 0))
        start, answers = time.time() + 5, [Answer(0, 0, "")] * len(files)
        with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
            shares = [
                pool.submit(_send, self.port, route, files[n::processes], clients // processes, start)
                for n in range(processes)
            ]
        for number, share in enumerate(shares):
            answers[number::processes] = share.result()
        return Load(answers)

    def memory_mb(self) -> float:
        return memory_of(self.process) / 2**20


@contextmanager
def running_server(*flags: str) -> Iterator[Server]:
    port, started = free_port(), time.perf_counter()
    command = [sys.executable, "-m", "earful", "serve", "--port", str(port), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            if not any("Listening on" in line for line in child.stderr or ()):
                raise SystemExit("The server did not start.")
            yield Server(port, psutil.Process(child.pid), time.perf_counter() - started)
        finally:
            child.terminate()
            child.communicate()


def _send(port: int, route: str, files: list[Path], clients: int, start: float) -> list[Answer]:
    head = b'--earful-benchmark\r\nContent-Disposition: form-data; name="file"; filename="clip"\r\n\r\n'
    bodies = {file: head + file.read_bytes() + b"\r\n--earful-benchmark--\r\n" for file in set(files)}
    answers, numbered = [Answer(0, 0, "")] * len(files), enumerate(files)

    async def client(session: aiohttp.ClientSession) -> None:
        for number, file in numbered:
            sent = time.time()
            async with session.post(f"/v1/audio/{route}", data=bodies[file], headers=_HEADERS) as response:
                if response.status != 200:
                    raise RuntimeError(f"{file}: {response.status} {await response.text()}")
                text = (await response.json()).get("text", "")
            answers[number] = Answer(sent, time.time(), text)

    async def run() -> None:
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=unlimited) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    time.sleep(max(start - time.time(), 0))
    asyncio.run(run())
    return answers
