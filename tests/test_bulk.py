"""A real Ray Data job, by `earful bulk` and by `ray job submit`."""

import os
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest

from earful.audio.cut import Piece
from earful.audio.samples import EXAMPLE_CLIP
from earful.engine import columns
from earful.engine.listen import Heard
from earful.engine.prepare import Span
from earful.machine import free_port
from pipelines.inputs import audio_files
from tests.support.processes import earful, sandbox
from tests.support.speech import SPEECH, SPOKEN, encoded, plain


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "audio"
    (folder / "deeper").mkdir(parents=True)
    shutil.copy(EXAMPLE_CLIP, folder / "example.flac")
    (folder / "deeper/example.WAV").write_bytes(encoded(SPEECH[:50_001], 22_050))
    (folder / "long.wav").write_bytes(encoded(np.tile(SPEECH, 4)))
    (folder / "notes.txt").write_text("not a recording")
    return folder


def rows_of(output):
    rows = pyarrow.dataset.dataset(output).to_table().to_pylist()
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row for row in rows}


def test_every_file_gets_the_row_that_the_library_gives(folder, tmp_path, engine):
    (folder / "broken.mp3").write_text("not audio")
    (folder / "empty.wav").touch()
    with sandbox() as box:
        command = box.traced("earful", "bulk", "audio", "out")
        done = subprocess.run(command, env=box.env, cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        assert "2 of the files failed" in done.stderr
        box.assert_left_no_trace()
    rows = rows_of(tmp_path / "out")
    assert sorted(rows) == ["broken.mp3", "deeper/example.WAV", "empty.wav", "example.flac", "long.wav"]
    assert plain(rows["example.flac"]["text"]) == SPOKEN
    for name, row in rows.items():
        assert row == engine.transcribe(folder / name).as_dict() | {"id": name, "path": str(folder / name)}


def test_ray_job_submit(folder, tmp_path, tiny_model, tiny_engine):
    with sandbox() as box:
        # A head that the user starts is theirs to keep private; docs/bulk.md has these same steps.
        (box.home / "ray_bootstrap_config.yaml").write_text("{}")
        env = box.env | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

        def ray(*arguments):
            # To a file: the cluster's processes would keep a pipe open.
            with (box.home / "log").open("w") as log:
                done = subprocess.run(
                    ["ray", *map(str, arguments)], env=env, cwd=box.home, stdout=log, stderr=log, timeout=400
                )
            assert done.returncode == 0, (box.home / "log").read_text()

        dashboard = free_port()
        ray("get-auth-token", "--generate")
        ray("start", "--head", f"--port={free_port()}", f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={free_port()}", f"--dashboard-agent-listen-port={free_port()}")  # fmt: skip
        ray("job", "submit", f"--address=http://127.0.0.1:{dashboard}", "--", "python", "-m", "pipelines.bulk",
            folder, tmp_path / "out", "--model", tiny_model, "--device", "cpu", "--precision", "fp32")  # fmt: skip
    rows = rows_of(tmp_path / "out")
    assert len(rows) == 3
    assert rows["example.flac"]["text"] == tiny_engine.transcribe(EXAMPLE_CLIP).text != ""


def test_an_actor_that_cannot_start_gives_its_reason(folder, tmp_path, tiny_model):
    with sandbox() as box:
        done = earful(
            "bulk", folder, tmp_path / "out", "--model", tiny_model, "--device=cpu", "--precision=fp8", env=box.env
        )
        box.assert_left_no_trace()
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("earful: This processor cannot run precision fp8")


def test_wrong_folders_are_refused_before_ray_starts(folder, tmp_path, tiny_model):
    (tmp_path / "none").mkdir()
    for source, output, reason in [
        (tmp_path / "missing", tmp_path / "out", "Cannot read the folder"),
        (tmp_path / "none", tmp_path / "out", "no audio files"),
        (folder, folder, "is not empty"),
        (folder, folder / "notes.txt", "Cannot write to"),
    ]:
        done = earful("bulk", source, output, "--model", tiny_model)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
        assert reason in done.stderr


def test_hidden_files_and_looping_links_add_nothing(folder):
    (folder / "._example.flac").touch()
    os.symlink(folder, folder / "deeper/again")
    assert [file.name for file in audio_files(folder)] == ["example.flac", "long.wav", "example.WAV"]


def test_spans_and_tokens_survive_arrow():
    spans = [
        Span([Piece(np.arange(5, dtype=np.int16)), Piece(SPEECH[:9:2], 5, 1)], "de"),
        Span([]),
        Span([Piece(SPEECH[:3])]),
    ]
    table = pa.concat_tables([pa.table(columns.span_columns(span)) for span in spans]).combine_chunks()
    for first in (0, 2):
        np.testing.assert_equal(list(columns.read_spans(table.slice(first))), spans[first:])
    heard = [[Heard(1, 2, 3, np.ones((n, 4), np.float32), [[4, 5]]) for n in range(len(span.pieces))] for span in spans]
    np.testing.assert_equal(list(columns.read_heard(columns.with_heard(table, heard))), heard)


def test_a_recording_of_many_rows_comes_together_again(folder, tmp_path, tiny_model, tiny_engine):
    call = np.stack([np.resize(SPEECH, 1900 * 8000), np.resize(SPEECH[::-1], 1900 * 8000)], 1)
    (folder / "hour.wav").write_bytes(encoded(call, 8000))
    with sandbox() as box:
        flags = ["--model", tiny_model, "--device=cpu", "--precision=fp32", "--channels=split"]
        done = earful("bulk", folder, tmp_path / "out", *flags, env=box.env)
    assert sorted(rows := rows_of(tmp_path / "out")) == [
        "deeper/example.WAV",
        "example.flac",
        "hour.wav",
        "long.wav",
    ], done.stderr
    assert not list((tmp_path / "out").glob("_*"))
    expected = tiny_engine.transcribe(folder / "hour.wav", channels="split")
    assert rows["hour.wav"]["duration"] == 1900
    assert [word["start"] for word in rows["hour.wav"]["words"]] == [word.start for word in expected.words]
    assert {word["channel"] for word in rows["hour.wav"]["words"]} == {0, 1}
