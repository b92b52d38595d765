"""Vosk's protocol, on the real server with the real model."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import soxr

from earful.audio.samples import RATE
from tests.support.servers import closing_of, converse
from tests.support.speech import CALL, SPOKEN, encoded, plain

CONFIG = '{"config": {"sample_rate": 16000.0}}'
SENTENCE = CALL[: 3 * RATE].tobytes()


def frames(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def words_in(replies):
    return [word for reply in replies for word in reply.get("result", [])]


def test_finals_do_not_depend_on_frames_and_each_frame_gets_one_reply(server):
    heard = []
    for size, eof in ((641, '{"eof" : 1}'), (8000, '{"eof":true}'), (10**7, b'{"eof": 1}')):
        with server.connect("/any/path") as socket:
            socket.send(CONFIG)
            replies = converse(socket, [*frames(CALL.tobytes(), size), eof])
            assert closing_of(socket) == (1000, "")
        assert all(("partial" in reply) != ("text" in reply) for reply in replies) and "text" in replies[-1]
        assert " ".join(reply["text"] for reply in replies if reply.get("text")) == f"{SPOKEN} {SPOKEN}"
        heard.append(words_in(replies))
    assert heard[0] == heard[1] == heard[2]
    assert set(heard[0][0]) == {"conf", "start", "end", "word"}


def test_a_call_as_asterisk_makes_it_gets_partials_and_a_final_before_it_ends(server):
    call = soxr.resample(CALL[: 14 * RATE], RATE, 8000).tobytes()
    with server.connect(subprotocols=["ws"]) as socket:
        assert socket.subprotocol == "ws"
        replies = []
        for frame in frames(call, 3200) + [bytes(3200)] * 100:
            replies += converse(socket, [frame])
            if replies[-1].get("text", "").endswith("appear"):
                break
            time.sleep(0.2)
    assert any("speech into text" in reply.get("partial", "") for reply in replies)
    assert replies[-1]["text"].endswith("the words appear")


def test_reset_keeps_the_clock_and_config_shapes_the_answers(server, tiny_model):
    def said(config):
        socket.send(json.dumps({"config": config}))
        replies = converse(socket, [SENTENCE[:2], SENTENCE[2:80_000], '{ "reset" : 1 }'])
        return next(reply for reply in replies if "partial" not in reply)

    with server.connect() as socket:
        assert converse(socket, ['{"reset": 1}', b""]) == [{"text": ""}, {"partial": ""}]
        first = said({"sample_rate": RATE, "model": str(tiny_model), "phrase_list": ["earful"]})
        assert first["text"].endswith("turns speech into text")
        assert said({"words": 0, "punctuation": True})["text"].endswith("turns speech into text.")
        (best,) = said({"words": 1, "max_alternatives": 3})["alternatives"]
        assert set(best) == {"confidence", "result", "text"} and set(best["result"][0]) == {"start", "end", "word"}
        assert best["result"][-1]["start"] == pytest.approx(first["result"][-1]["start"] + 5, abs=0.2)


def test_the_example_client_streams_a_wav_whose_header_gives_the_rate(server, tmp_path):
    (tmp_path / "call.wav").write_bytes(encoded(soxr.resample(CALL[: 12 * RATE], RATE, 22_050), 22_050))
    example = Path(__file__).parents[1] / "examples/live_client.py"
    printed = subprocess.check_output([sys.executable, example, tmp_path / "call.wav", f"ws://127.0.0.1:{server.port}"])
    assert plain(printed.decode()).endswith(SPOKEN.partition(" ")[2])


@pytest.mark.parametrize(
    ("frame", "code", "reason"),
    [
        ("hello", 1007, "should be JSON"),
        ('{"config": {"sample_rate": 0}}', 1007, "config.sample_rate"),
        ('{"config": {"language": "ja"}}', 1007, "config.language"),
        (encoded(CALL[:999], subtype="PCM_U8"), 1007, "16-bit PCM"),
        (bytes(33 << 20), 1009, "A frame may hold 32 MB"),
    ],
    ids=range(5),
)
def test_a_refusal_closes_with_its_reason(server, frame, code, reason):
    with server.connect() as socket:
        socket.send(frame)
        closed = closing_of(socket)
    assert closed[0] == code and reason in closed[1]


def test_a_foreign_page_cannot_open_a_stream(server):
    with server.connect(origin="https://foreign.example") as socket:
        assert closing_of(socket)[0] == 1008
