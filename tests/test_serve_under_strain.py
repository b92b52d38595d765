"""Limits, keys, overload and failures. The model only waits here, so that what is queued is known."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from random import Random

import numpy as np
import pytest
import requests
from websockets.exceptions import ConnectionClosed

from benchmarks import simulated
from earful.audio.samples import RATE
from tests.support.servers import closing_of, converse, serving, wait_until
from tests.support.speech import CALL, SPEECH, encoded

KEY, QUEUE, FRIEND = "sk-correct-horse", 8, "https://friend.example"
SHORT = encoded(SPEECH[: 3 * RATE])


def minutes(count):
    """A small file."""
    return encoded(np.full(int(count * 60 * RATE), 1000, np.int16), format="FLAC")


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = f"--host 0.0.0.0 --max-requests {QUEUE} --max-upload-mb 200 --max-hours 2 --origins {FRIEND}".split()
    flags += ["--max-streams", 2 * QUEUE, "--idle-seconds", 6, "--sample-rate", RATE]
    # A web proxy that is not there: no call between replicas may go through it.
    env = simulated.environment(speed=100) | {"EARFUL_API_KEY": KEY, "http_proxy": "http://127.0.0.1:9"}
    with serving("earful", "serve", "--model", tiny_model, "--port", "{port}", *flags, env=env) as server:
        wait_until(lambda: f"earful: Listening on http://0.0.0.0:{server.port}\n" in server.log)
        yield server


def opened(server, length, sent=b""):
    """A request that announces `length` bytes and sends only some."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = (
        f"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
        f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {length}\r\n\r\n"
    )
    connection.sendall(head.encode() + sent)
    return connection


def form(audio):
    return b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + audio + b"\r\n--b--\r\n"


def in_progress(server):
    return server.metric("earful_requests_in_progress")


def test_a_stream_needs_the_key_in_its_address_or_a_header(server):
    for path in ("/", "/?api_key=wrong"):
        with server.connect(path) as stream:
            assert closing_of(stream)[0] == 1008
    for settings in ({}, {"path": "/", "additional_headers": server.headers}):
        with server.connect(**settings) as stream:
            assert converse(stream, [bytes(320)]) == [{"partial": ""}]


def test_the_key_guards_everything_but_health_and_the_pages(server):
    for header in ("", "Bearer wrong", f"Basic {KEY}", "Bearer é"):
        assert server.post(SHORT, {"Authorization": header}).json()["error"]["code"] == "invalid_api_key"
    statuses = {
        path: requests.get(server.url + path).status_code for path in ("/v1/models", "/metrics", "/health", "/")
    }
    assert statuses == {"/v1/models": 401, "/metrics": 401, "/health": 200, "/": 200}
    assert server.post(SHORT).status_code == 200
    assert server.get("/v1/models").json()["data"][0]["id"].startswith("tiny")
    logs = [file for file in server.box.home.rglob("*") if file.is_file()]
    assert len(logs) > 20 and not [file for file in logs if KEY.encode() in file.read_bytes()]


def test_only_the_public_port_leaves_loopback(server):
    assert {each for each in server.listening() if each[0] != "127.0.0.1"} == {("0.0.0.0", server.port)}


def test_a_named_origin_may_call(server):
    assert server.post(SHORT, {"Origin": FRIEND}).headers["Access-Control-Allow-Origin"] == FRIEND
    assert server.post(SHORT, {"Origin": f"{FRIEND}.evil.example"}).status_code == 403


def test_too_much_gets_413_before_it_is_all_read(server):
    with opened(server, 300 << 20) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")

    def unannounced():
        yield form(b"")[:-9]
        yield from [bytes(1 << 20)] * 210

    headers = server.headers | {"Content-Type": "multipart/form-data; boundary=b"}
    answer = requests.post(f"{server.url}/v1/audio/transcriptions", unannounced(), headers=headers)
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, "upload_too_large")
    answer = server.post(encoded(np.zeros(3 * 3600 * 1000, np.int16), 1000, "FLAC"))
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, "audio_too_long")
    assert server.post([("file", ("a", b"x"))] * 1001).status_code == 413


def test_large_uploads_at_once_stay_out_of_memory(server):
    (ingress,), junk = server.replicas("Ingress"), b"not audio " * (15 << 20)
    before = peak = ingress.memory_info().rss
    with ThreadPoolExecutor(6) as pool:
        answers = [pool.submit(server.post, junk) for _ in range(6)]
        while not all(answer.done() for answer in answers):
            peak = max(peak, ingress.memory_info().rss)
            time.sleep(0.02)
    assert {answer.result().status_code for answer in answers} <= {400, 413, 429}
    assert peak - before < len(junk)


def test_a_short_request_passes_long_ones_and_clients_that_leave_free_their_work(server):
    body = form(minutes(60))
    connections = [opened(server, len(body), body) for _ in range(QUEUE - 1)]
    wait_until(lambda: in_progress(server) == QUEUE - 1)
    assert server.post(SHORT).status_code == 200
    assert in_progress(server) == QUEUE - 1
    for connection in connections:
        connection.close()
    wait_until(lambda: in_progress(server) == 0, 20)
    time.sleep(1)
    batches = server.metric("earful_batch_fill_count")
    time.sleep(1.5)
    assert server.metric("earful_batch_fill_count") == batches


def test_a_burst_of_ten_times_the_queue_gets_only_right_answers(server):
    clips = [encoded(SPEECH[: 16_000 * seconds]) for seconds in range(2, 11)]
    expected, random = {clip: server.post(clip).json()["text"] for clip in clips}, Random(0)
    burst = [(random.choice([*clips, b"junk", b"junk"]), random.random() < 0.2) for _ in range(10 * QUEUE)]

    def send(audio, leaves):
        if leaves:
            return opened(server, len(form(audio)), form(audio)[: random.choice([50, None])]).close()
        answer = server.post(audio)
        if answer.status_code == 429:
            assert answer.headers["Retry-After"] and answer.json()["error"]["code"] == "overloaded"
        elif audio in expected:
            assert answer.json()["text"] == expected[audio]
        return answer.status_code

    with ThreadPoolExecutor(len(burst)) as pool:
        statuses = list(pool.map(send, *zip(*burst, strict=True)))
    assert {200, 429} <= set(statuses) <= {200, 400, 429, None}
    wait_until(lambda: in_progress(server) == 0, 20)
    assert server.post(clips[0]).json()["text"] == expected[clips[0]]


def test_a_full_queue_leaves_health_and_metrics_working(server):
    connections = [opened(server, 1000) for _ in range(QUEUE)]
    wait_until(lambda: in_progress(server) == QUEUE)
    assert (server.post(SHORT).status_code, server.is_healthy()) == (429, True)
    for connection in connections:
        connection.close()
    wait_until(lambda: in_progress(server) == 0, 20)


def test_streams_have_limits_of_their_own_and_starve_nothing(server):
    with ExitStack() as stack:
        streams = [stack.enter_context(server.connect()) for _ in range(2 * QUEUE)]
        assert closing_of(stack.enter_context(server.connect()))[0] == 1013
        assert (server.post(SHORT).status_code, server.is_healthy()) == (200, True)
        with suppress(ConnectionClosed):
            for _ in range(8):
                streams[0].send(CALL.tobytes() * 19)
        assert closing_of(streams[0]) == (1009, "Too much audio is waiting. Read each frame's reply before the next.")
        assert closing_of(streams[1]) == (1008, "Nothing was sent or read for 6 s.")
    wait_until(lambda: server.metric("earful_live_streams") == 0, 20)


def test_no_request_or_call_fails_when_the_model_replica_is_killed(server):
    def call():
        with server.connect() as stream:
            return [
                reply["text"] for reply in converse(stream, [CALL.tobytes()] * 4 + ['{"eof": 1}']) if "text" in reply
            ]

    uploads = [SHORT] * 60
    uploads[0] = minutes(6)
    expected = server.post(SHORT).json()["text"]
    with ThreadPoolExecutor(QUEUE - 2) as pool:
        called = pool.submit(call)
        answers = [pool.submit(server.post, upload) for upload in uploads]
        answers[5].result()
        (replica,) = server.replicas("Model")
        replica.kill()
        assert not server.is_healthy() or server.replicas("Model") != [replica]
    assert [answer.result().status_code for answer in answers] == [200] * len(uploads)
    assert {answer.result().json()["text"] for answer in answers[1:]} == {expected}
    assert " ".join(called.result()).split() == " ".join(call()).split() != []
    assert server.is_healthy()


def test_sigterm_finishes_accepted_requests(server):
    """Last, as it ends the server."""
    with ThreadPoolExecutor(1) as pool, server.connect() as stream:
        assert "partial" in converse(stream, [CALL[:RATE].tobytes()])[0]
        accepted = pool.submit(server.post, minutes(12), response_format="verbose_json")
        wait_until(lambda: in_progress(server) == 1)
        server.signal(signal.SIGTERM)
        wait_until(lambda: not server.is_healthy())
        assert json.loads(stream.recv(60))["text"] and closing_of(stream)[0] == 1012
        late = server.post(SHORT)
        assert (late.status_code, late.headers["Retry-After"]) == (503, "5")
        assert accepted.result().json()["segments"][-1]["end"] > 12 * 60 - 1
    assert server.process.wait(90) == 0
    assert "Traceback" not in server.log
