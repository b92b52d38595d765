"""A real server in a sandbox, and ways to call it."""

import json
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import openai
import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from earful.machine import free_port
from tests.support.processes import sandbox


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def converse(socket, frames):
    """In lock step, as Vosk's clients do."""
    return [socket.send(frame) or json.loads(socket.recv(120)) for frame in frames]


def closing_of(socket):
    """The code and the reason, which must be the next thing that the server says."""
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(60)
    return closed.value.rcvd.code, closed.value.rcvd.reason


class Server:
    def __init__(self, box, port, process):
        self.box, self.port, self.process = box, port, process
        self.url = f"http://127.0.0.1:{port}"
        self.key = box.env.get("EARFUL_API_KEY")
        self.headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key or "unused", max_retries=0)

    @property
    def log(self):
        return (self.box.home / "log").read_text()

    def get(self, path):
        return requests.get(self.url + path, headers=self.headers, timeout=60)

    def post(self, audio, headers=None, timeout=200, to="transcriptions", **fields):
        files = audio if isinstance(audio, list) else [("file", ("clip.wav", audio))]
        url, headers = f"{self.url}/v1/audio/{to}", self.headers | (headers or {})
        return requests.post(url, fields, files=files, headers=headers, timeout=timeout)

    def connect(self, path=None, **settings):
        path = path or (f"/?api_key={self.key}" if self.key else "/")
        return connect(f"ws://127.0.0.1:{self.port}{path}", compression=None, **settings)

    def metric(self, name, **labels):
        samples = (
            sample for each in text_string_to_metric_families(self.get("/metrics").text) for sample in each.samples
        )
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def is_healthy(self):
        try:
            return self.get("/health").status_code == 200
        except requests.ConnectionError:
            return False

    def replicas(self, deployment):
        return [each for each in self.box.processes() if re.match(f"ray::ServeReplica:.*:{deployment}", each.name())]

    def listening(self):
        """Each address and port."""
        connections = (connection for process in self.box.processes() for connection in process.net_connections())
        return {
            (c.laddr.ip.removeprefix("::ffff:"), c.laddr.port) for c in connections if c.status == psutil.CONN_LISTEN
        }

    def signal(self, number):
        family = [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children()]
        next(each for each in family if each.name() != "strace").send_signal(number)


@contextmanager
def serving(*command, env=None, port=None, prepare=None, stop=signal.SIGTERM):
    """`{port}` in the command is a free one. Afterwards, nothing may be left running or have left the machine."""
    port = port or free_port()
    with sandbox() as box:
        box.env |= env or {}
        if prepare:
            prepare(box)
        with (box.home / "log").open("w") as log:
            words = box.traced(*(str(word).format(port=port) for word in command))
            process = subprocess.Popen(words, env=box.env, cwd=box.home, stdout=log, stderr=log)
        server = Server(box, port, process)
        wait_until(lambda: process.poll() is not None or server.is_healthy(), 240)
        assert process.poll() is None, server.log
        yield server
        if stop:
            if process.poll() is None:
                server.signal(stop)
            process.wait(90)
            box.assert_left_no_trace()
