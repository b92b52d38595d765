"""The API, on a real Ray Serve started as the README says, with the real model and real clients."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import requests
from openai.types.audio import TranscriptionVerbose

from earful.audio.samples import EXAMPLE_CLIP
from earful.formats.files import render
from earful.options import DEFAULT_MODEL
from tests.support.speech import SPEECH, SPOKEN, encoded, plain, transcoded

CLIP = EXAMPLE_CLIP.read_bytes()
LONG = encoded(np.tile(SPEECH, 8))


def transcribe(server, audio, **fields):
    return server.openai.audio.transcriptions.create(**{"model": "whisper-1"} | fields, file=("clip.wav", audio))


def test_each_format_holds_what_the_library_gives(server, engine):
    expected = engine.transcribe(CLIP)
    answer = transcribe(server, CLIP, prompt="Earful", temperature=0.2, chunking_strategy="auto")
    assert (answer.text, answer.usage.seconds, plain(answer.text)) == (expected.text, 12, SPOKEN)
    for format in ("text", "srt", "vtt"):
        assert transcribe(server, CLIP, response_format=format, language="en") == render(expected, format)


def test_verbose_json_has_the_granularities_asked_for(server, engine):
    expected = engine.transcribe(CLIP)
    for asked in ([], ["word"], ["segment"], ["word", "segment"]):
        answer = transcribe(server, CLIP, response_format="verbose_json", timestamp_granularities=asked)
        TranscriptionVerbose.model_validate(answer.model_dump())
        assert (answer.text, answer.duration) == (expected.text, expected.duration)
        words = [word[:3] for word in expected.words] if "word" in asked else []
        assert [(word.word, word.start, word.end) for word in answer.words or []] == words
        segments = [] if asked == ["word"] else [segment[:3] for segment in expected.segments]
        assert [(segment.start, segment.end, segment.text) for segment in answer.segments or []] == segments


def test_a_long_file_streams_its_text(server, engine):
    *deltas, done = transcribe(server, LONG, stream=True)
    assert {event.type for event in deltas} == {"transcript.text.delta"} and len(deltas) >= 3
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == engine.transcribe(LONG).text
    with pytest.raises(openai.BadRequestError, match="cannot be decoded"):
        transcribe(server, b"not audio", stream=True)


def test_concurrent_requests_get_what_the_library_gives(server, engine):
    uploads = [encoded(SPEECH[: 20_000 + 9_000 * number]) for number in range(12)]
    uploads[5] = b"not audio"

    def answer(upload):
        try:
            return transcribe(server, upload).text
        except openai.BadRequestError as error:
            return error.body["message"]

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(answer, uploads))
    assert answers == [f"clip.wav: {each.error}" if each.error else each.text for each in engine.transcribe(uploads)]
    assert "cannot be decoded" in answers[5]


def test_curl_sends_several_files_and_each_gets_a_result_or_an_error(server, tmp_path):
    (tmp_path / "brüchig.mp3").write_text("not audio")
    (tmp_path / "browser.webm").write_bytes(transcoded("webm", "libopus", 48_000))
    (tmp_path / "cut.wav").write_bytes(encoded(SPEECH)[:100_000])
    files = [f"-Ffile=@{name}" for name in (EXAMPLE_CLIP, "brüchig.mp3", "browser.webm", "cut.wav")]
    printed = subprocess.check_output(["curl", "-sSf", *files, f"{server.url}/v1/audio/transcriptions"], cwd=tmp_path)
    good, bad, browser, cut = json.loads(printed)["results"]
    assert (good["filename"], plain(good["text"]), good["error"]) == ("example.flac", SPOKEN, None)
    assert (bad["filename"], bad["error"]["code"]) == ("brüchig.mp3", "invalid_audio")
    assert plain(browser["text"]).endswith("words appear")
    assert "cut short" in cut["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"response_format": "diarized_json"}, "response_format"),
        ({"language": "ja"}, "language"),
        ({"languages": ["de", "en"]}, "languages"),
        ({"include": ["logprobs"]}, "include"),
        ({"known_speaker_names": ["Ann"]}, "known_speaker_names"),
        ({"chunking_strategy": {"type": "server_vad"}}, "chunking_strategy[type]"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"stream": True, "response_format": "srt"}, "stream"),
        ({"temperature": 7}, "temperature"),
        ({"extra_body": {"max_hours": 1000}}, "max_hours"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(server, fields, name):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribe(server, CLIP, **fields)
    assert refusal.value.param == name


def test_a_client_chooses_no_model_path_or_address(server, tiny_model):
    assert [model.id for model in server.openai.models.list()] == [DEFAULT_MODEL]
    assert server.openai.models.retrieve(DEFAULT_MODEL).id == DEFAULT_MODEL
    short = encoded(SPEECH[:36_000])
    assert len({transcribe(server, short, model=name).text for name in (DEFAULT_MODEL, "gpt-4o-mini-transcribe")}) == 1
    for name in (str(tiny_model), "openai/whisper-tiny"):
        with pytest.raises(openai.NotFoundError, match="transcribes only with"):
            transcribe(server, CLIP, model=name)
    for place in (str(EXAMPLE_CLIP), f"{server.url}/health"):
        assert server.post([("file", (None, place))]).json()["error"]["param"] == "file"
        assert "is empty" in server.post([("file", (place, b""))]).text


UNENDED = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nRIFF'


@pytest.mark.parametrize("body", [b"", b"--b\r\n", b"nonsense", b"--b\r\n\r\n\r\n--b--", UNENDED])
def test_a_malformed_form_gets_400(server, body):
    for kind in ("multipart/form-data; boundary=b", "application/json"):
        answer = requests.post(f"{server.url}/v1/audio/transcriptions", body, headers={"Content-Type": kind})
        assert (answer.status_code, answer.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_foreign_page_cannot_call(server):
    rebound = f"rebound.example:{server.port}"
    for headers, status in [
        ({"Origin": "https://foreign.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": f"http://{rebound}", "Host": rebound}, 403),
        ({"Origin": server.url}, 400),
    ]:
        assert server.post(b"not audio", headers).status_code == status


def test_metrics_count_audio_batches_waits_and_errors(server):
    names = [
        "earful_audio_seconds_total",
        "earful_batch_fill_count",
        "earful_queue_seconds_count",
        "earful_errors_total",
    ]
    before = list(map(server.metric, names))
    assert [server.post(audio).status_code for audio in (encoded(SPEECH[:80_000]), b"x")] == [200, 400]
    assert [server.metric(name) - was for name, was in zip(names, before, strict=True)] == pytest.approx([5, 1, 1, 1])


def test_haproxy_is_in_front_and_every_port_is_on_loopback(server):
    assert "haproxy" in {process.name() for process in server.box.processes()}
    assert {address for address, _ in server.listening()} == {"127.0.0.1"}


def test_embeddings_load_their_model_when_first_asked_for(server, engine, speaker_checkpoint):
    answer = server.post(encoded(SPEECH), to="embeddings").json()
    expected = engine.embed(SPEECH)
    assert (answer["duration"], answer["speech_duration"]) == (expected.duration, expected.speech_duration)
    assert answer["embedding"] == pytest.approx(expected.embedding.tolist(), abs=0.02)
    files = [("file", (name, encoded(clip))) for name, clip in [("a.wav", SPEECH), ("b.wav", 0 * SPEECH)]]
    good, bad = server.post(files, to="embeddings", remove_silence="false").json()["results"]
    assert (len(good["embedding"]), good["error"], bad["error"]["code"]) == (192, None, "invalid_audio")
    assert server.post(encoded(SPEECH), to="embeddings", language="en").json()["error"]["param"] == "language"
    assert server.post(encoded(SPEECH), to="embeddings", model="other").status_code == 404
    assert "cannot translate" in server.post(encoded(SPEECH), to="translations").json()["error"]["message"]
