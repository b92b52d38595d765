import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is first imported.

from earful import Engine
from earful.models.campplus.finding import find_checkpoint
from earful.options import DEFAULT_SPEAKER_MODEL
from tests.support.servers import serving
from tests.support.speaker_hub import hub, published_checkpoint
from tests.support.speech import WAV2VEC2, WHISPER
from tests.support.tiny_model import save_tiny_model, save_tiny_whisper

settings.register_profile("earful", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("earful")


APART = "audio bulk bulk_cluster gpu_path kernels language_models manifests outputs properties trials wav2vec2".split()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two groups that take about as long. The second shares its servers."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("apart" if item.path.stem.removeprefix("test_") in APART else "main"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EARFUL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def downloads(pytestconfig, worker_id):
    return pytestconfig.cache.mkdir(f"wheels-{worker_id}")


@pytest.fixture(scope="session", autouse=True)
def modelscope(downloads):
    """No test reaches the real one."""
    with hub(lambda: (published_checkpoint(downloads), None)) as os.environ["MODELSCOPE_ENDPOINT"]:
        yield


@pytest.fixture(scope="session")
def speaker_checkpoint(downloads):
    published_checkpoint(downloads)  # now, so that no download of the model has to wait for this one
    return find_checkpoint(DEFAULT_SPEAKER_MODEL)


@pytest.fixture(scope="session")
def engine():
    """The default model as a user gets it."""
    with Engine() as engine:
        yield engine


@pytest.fixture(scope="session")
def whisper():
    with Engine(WHISPER) as engine:
        yield engine


@pytest.fixture(scope="session")
def wav2vec2():
    with Engine(WAV2VEC2) as engine:
        yield engine


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory):
    return save_tiny_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def server(engine):
    """The default server as a user gets it. The engine has filled the caches."""
    with serving("serve", "run", "app:deploy", "port={port}") as server:
        yield server


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_engine(tiny_model):
    with Engine(tiny_model, device="cpu", precision="fp32") as engine:
        yield engine


@pytest.fixture(scope="session")
def data():
    """The folder of real speech."""
    if not os.environ.get("EARFUL_TEST_DATA"):
        pytest.skip("EARFUL_TEST_DATA is not set")
    return Path(os.environ["EARFUL_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def quick(data):
    """LibriSpeech clips, as path: reference."""
    rows = map(json.loads, (data / "librispeech/quick.jsonl").read_text().splitlines())
    return {data / "librispeech" / row["audio_filepath"]: row["text"] for row in rows}
