"""One server with Whisper, wav2vec2 and a speaker model."""

import json

import numpy as np
import openai
import pytest

from earful import Embedding
from earful.audio.samples import RATE
from tests.support.servers import closing_of, converse, serving
from tests.support.speech import SPEECH, WAV2VEC2, WHISPER, encoded

CLIP = ("clip.wav", encoded(SPEECH))
PCM = (SPEECH * 2**15).astype("<i2").tobytes()


@pytest.fixture(scope="module")
def server(whisper, wav2vec2, speaker_checkpoint):
    models = f"--model={WHISPER}", f"--more-models={WAV2VEC2}", f"--speaker-model={speaker_checkpoint}"
    with serving("earful", "serve", "--port={port}", f"--sample-rate={RATE}", *models) as server:
        yield server


def test_a_request_chooses_its_model(server, whisper, wav2vec2):
    create = server.openai.audio.transcriptions.create
    assert [model.id for model in server.openai.models.list()] == [WHISPER, WAV2VEC2, "campplus_cn_en_common.pt"]
    assert create(file=CLIP, model=WAV2VEC2, prompt="a hint").text == wav2vec2.transcribe(SPEECH).text
    answer = create(file=CLIP, model="whisper-1", prompt="Earful", response_format="verbose_json")
    expected = whisper.transcribe(SPEECH, prompt="Earful")
    assert (answer.text, answer.language, answer.segments[-1].end) == (expected.text, "en", expected.segments[-1].end)
    with pytest.raises(openai.NotFoundError, match=WAV2VEC2):
        create(file=CLIP, model="openai/whisper-base")


def test_keywords_are_a_requests_own(server, wav2vec2):
    ask = {"model": WAV2VEC2, "keywords[]": ["earfull", "/etc/hostname"]}
    expected = wav2vec2.transcribe(SPEECH, keywords=ask["keywords[]"]).text
    assert server.post(CLIP[1], **ask).json()["text"] == expected
    assert server.post(CLIP[1], **{"keywords[]": "a" * 201}).json()["error"]["param"] == "keywords"


def test_translation(server, whisper, data):
    path = sorted((data / "common-voice/de/clips").iterdir())[0]
    answer = server.openai.audio.translations.create(file=path, model=WHISPER, response_format="verbose_json")
    assert (answer.text, answer.language) == (whisper.transcribe(path, translate=True).text, "english")
    with pytest.raises(openai.BadRequestError, match="cannot translate"):
        server.openai.audio.translations.create(file=path, model=WAV2VEC2)


def test_a_long_recording_streams_the_librarys_text(server, whisper):
    recording = np.tile(SPEECH, 5)
    events = list(
        server.openai.audio.transcriptions.create(file=("a.wav", encoded(recording)), model=WHISPER, stream=True)
    )
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == whisper.transcribe(recording).text


@pytest.mark.parametrize("model", [WHISPER, WAV2VEC2])
def test_live_finals_have_the_speakers_vector(server, engine, model):
    with server.connect() as socket:
        socket.send(json.dumps({"config": {"model": model, "punctuation": True}}))
        replies = converse(socket, [PCM, '{"reset": 1}', bytes(RATE), '{"reset": 1}'])
        socket.send(json.dumps({"config": {"model": WHISPER if model == WAV2VEC2 else WAV2VEC2}}))
        assert "before sending audio" in closing_of(socket)[1]
    finals = [reply for reply in replies if reply.get("text")]
    assert finals and all(final["text"].isupper() == (model == WAV2VEC2) for final in finals)
    assert sum(final["spk_frames"] for final in finals) == pytest.approx(len(SPEECH) / 160, rel=0.1)
    vector = np.array(max(finals, key=lambda final: final["spk_frames"])["spk"])
    assert vector @ vector == pytest.approx(192, abs=0.01)
    assert Embedding("", embedding=vector).similarity(engine.embed(SPEECH)) > 0.9
    assert replies[-1] == {"text": ""}
