"""`earful bulk` on a real Ray Data, on one machine."""

import json
import shutil
import subprocess

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pytest
from moto.server import ThreadedMotoServer

from benchmarks import simulated
from earful import Engine
from earful.audio.cut import Piece
from earful.audio.samples import EXAMPLE_CLIP
from earful.engine import columns
from earful.errors import SetupError
from earful.formats.manifests.listing import files_matching
from earful.formats.output import lock
from earful.formats.output.folder import Output
from earful.machine import free_port
from earful.models.listening import Heard, Span
from earful.options import CallOptions
from earful.stores import Stores
from tests.support.outputs import rows_of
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


def contents(output):
    return {file.name: file.read_bytes() for file in output.iterdir()}


def test_every_file_gets_the_row_that_the_library_gives_and_later_runs_do_only_what_is_new(folder, tmp_path, engine):
    def check_rows(names):
        rows = rows_of(output)
        assert sorted(rows) == names
        for name, row in rows.items():
            expected = engine.transcribe(folder / name).as_dict() | {"id": name, "path": str(folder / name)}
            assert row.items() >= expected.items()
        assert plain(rows["example.flac"]["text"]) == SPOKEN

    (folder / "broken.mp3").write_text("not audio")
    (folder / "empty.wav").touch()
    output = tmp_path / "out"
    with sandbox() as box:
        command = box.traced("earful", "bulk", "audio", "out")
        done = subprocess.run(command, env=box.env, cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        assert "2 of the inputs failed" in done.stderr
        assert all(line.startswith("earful: ") for line in done.stderr.splitlines()), done.stderr
        box.assert_left_no_trace()
        check_rows(["broken.mp3", "deeper/example.WAV", "empty.wav", "example.flac", "long.wav"])
        before = contents(output)
        assert "already has 5 of the 5" in earful("bulk", folder, output, env=box.env).stderr
        refused = earful("bulk", folder, output, "--language=de", env=box.env)
        assert (refused.returncode, "made with language=None (not de)" in refused.stderr) == (2, True)
        assert contents(output) == before
        for name in ("empty.wav", "new.wav"):
            (folder / name).write_bytes(encoded(SPEECH[:40_000]))
        assert "Wrote 3 rows" in earful("bulk", folder, output, "--retry-failed", env=box.env).stderr
    check_rows(["broken.mp3", "deeper/example.WAV", "empty.wav", "example.flac", "long.wav", "new.wav"])
    assert json.loads((output / "_earful.json").read_text())["model"] == "nvidia/parakeet-tdt-0.6b-v3"


def test_a_long_recording_comes_together_again_and_a_crash_fails_alone(folder, tmp_path, tiny_model):
    engine = Engine(tiny_model, device="cpu", precision="fp32", channels="split", beam=2, keywords="t3t4")
    call = np.stack([np.resize(SPEECH, 500 * 8000), np.resize(SPEECH[::-1], 500 * 8000)], 1)
    (folder / "call.wav").write_bytes(encoded(call, 8000))
    (folder / "wav.scp").write_text("call call.wav\nbefore long.wav\ncrash kill -SEGV $PPID |\nafter example.flac\n")
    (folder / "text").write_text("crash ONE TWO\n")
    with sandbox() as box:
        flags = ["--model", tiny_model, "--device=cpu", "--precision=fp32", "--channels=split", "--allow-commands"]
        done = earful("bulk", folder, tmp_path / "out", *flags, "--beam=2", "--keywords=t3t4", env=box.env)
    assert done.stderr.endswith("%WER 100.00 [ 1 / 1, 0 ins, 1 del, 0 sub ]\n"), done.stderr
    rows = rows_of(tmp_path / "out")
    assert {name: row["error"] for name, row in rows.items() if row["error"]} == {
        "crash": "its decoder crashed (Segmentation fault)"
    }
    for name, file in (("call", "call.wav"), ("before", "long.wav"), ("after", "example.flac")):
        expected = engine.transcribe(folder / file)
        assert [it["text"] for it in rows[name]["alternatives"]] == [it.text for it in expected.alternatives] != []
        assert rows[name]["duration"] == expected.duration
        assert [(word["start"], word["channel"]) for word in rows[name]["words"]] == [
            (word.start, word.channel) for word in expected.words
        ]


def test_a_cluster_that_is_gone_and_an_actor_that_cannot_start_give_their_reasons(folder, tmp_path, tiny_model):
    with sandbox() as box:
        flags = ["--model", tiny_model, "--device=cpu", "--precision=fp8"]
        gone = f"127.0.0.1:{free_port()}"
        named = earful("bulk", folder, tmp_path / "out", *flags, env=box.env | {"RAY_ADDRESS": gone})
        assert (named.returncode, f"Cannot reach the Ray cluster at {gone}" in named.stderr) == (2, True)
        (box.home / "ray").mkdir()
        (box.home / "ray/ray_current_cluster").write_text(gone)
        done = earful("bulk", folder, tmp_path / "out", *flags, env=box.env)
        box.assert_left_no_trace()
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("earful: This processor cannot run precision fp8")


def test_what_cannot_work_is_refused_before_ray_starts(folder, tmp_path, tiny_model):
    (tmp_path / "none").mkdir()
    (tmp_path / "list").write_text("example.flac\n")
    with Output(str(tmp_path / "taken"), Stores()).claimed():
        for source, output, reason in [
            (tmp_path / "missing", tmp_path / "out", "No such file"),
            (tmp_path / "none", tmp_path / "out", "no recordings"),
            (tmp_path / "list", tmp_path / "out", "line 1: there is no file"),
            (folder, folder, "holds other files"),
            (folder, folder / "notes.txt", "Cannot write to"),
            (folder, tmp_path / "taken", "Another job is writing"),
            (folder, tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/out", "temporary copy"),
        ]:
            done = earful("bulk", source, output, "--model", tiny_model)
            assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
            assert reason in done.stderr


def test_input_and_output_on_s3(folder, tiny_model, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"aws_access_key_id": "user", "aws_secret_access_key": "hunter2", "region_name": "us-east-1"}
    s3 = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **keys)
    s3.create_bucket(Bucket="bucket")
    (folder / "big.wav").write_bytes(encoded(np.tile(SPEECH, 30)))
    clips = ["example.flac", "big.wav", *(f"deeper/{number} é.wav" for number in range(60))]
    for name in clips:
        s3.upload_file(folder / ("deeper/example.WAV" if "/" in name else name), "bucket", f"in/{name}")
    s3.put_object(Bucket="bucket", Key="in/list.txt", Body="\n".join([*clips, "missing.wav"]).encode())

    def uri(path):
        return f"s3://user:hunter2@bucket/{path}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"

    try:
        with sandbox() as box:
            env = box.env | simulated.environment(speed=1000)
            done = earful("bulk", uri("in/list.txt"), uri("out"), "--model", tiny_model, env=env)
            assert "Wrote 63 rows to s3://bucket/out:" in done.stderr and "hunter2" not in done.stderr, done.stderr
            again = earful("bulk", uri("in"), uri("out"), "--model", tiny_model, env=env)
            assert "already has 62 of the 62" in again.stderr, again.stderr
        rows = rows_of(*reversed(pyarrow.fs.FileSystem.from_uri(uri("out"))))
        assert [name for name, row in rows.items() if row["error"]] == ["missing.wav"]
        assert (rows["big.wav"]["path"], rows["big.wav"]["duration"]) == (
            "s3://bucket/in/big.wav",
            30 * len(SPEECH) / 16_000,
        )
        monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.2)
        stores = Stores()
        assert len(files_matching(stores.add(uri("in/**/1*.wav")), stores)[1]) == 11
        s3.put_object(Bucket="bucket", Key="out/_lock", Body=b'{"job": "killed"}')
        first, second = (Output(stores.add(uri("out")), stores) for _ in range(2))
        with first.claimed(), pytest.raises(SetupError, match="Another job"), second.claimed():
            pass
    finally:
        server.stop()


def test_embeddings_have_a_fixed_size_and_equal_the_librarys(folder, tmp_path, engine, speaker_checkpoint):
    (folder / "silent.wav").write_bytes(encoded(np.zeros(30_000)))
    (folder / "long.wav").write_bytes(encoded(np.tile(SPEECH, 25)))  # in several rows
    with sandbox() as box:
        done = earful("bulk", folder, tmp_path / "out", "--task=embed", env=box.env)
        assert (done.returncode, "silent.wav: too little speech" in done.stderr) == (1, True), done.stderr
        assert "is of --task embed" in earful("bulk", folder, tmp_path / "out", env=box.env).stderr
    assert pyarrow.dataset.dataset(tmp_path / "out").schema.field("embedding").type == pa.list_(pa.float32(), 192)
    rows = rows_of(tmp_path / "out")
    assert np.isnan(rows.pop("silent.wav")["embedding"]).all() and len(rows) == 3
    for name, row in rows.items():
        np.testing.assert_allclose(row["embedding"], engine.embed(folder / name).embedding, atol=0.02)


def test_spans_and_tokens_survive_arrow():
    options, pieces = CallOptions(), [Piece(np.arange(5, dtype=np.int16)), Piece(SPEECH[:9:2], 5, 1)]
    rows = [
        [Span(pieces, options, []), Span(pieces[1:], options, pieces)],
        [],
        [Span([Piece(SPEECH[:3])], options, [])],
    ]
    table = pa.concat_tables([pa.table(columns.span_columns(row)) for row in rows]).combine_chunks()
    for first in (0, 2):
        np.testing.assert_equal(list(columns.read_spans(table.slice(first), options)), rows[first:])
    heard = [[Heard(1, 2, 3, np.ones((n, 4), np.float32), [(4, 5)]) for n in range(len(row))] for row in rows]
    np.testing.assert_equal(list(columns.read_heard(columns.with_heard(table, heard))), heard)
