import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from earful.audio.samples import EXAMPLE_CLIP
from earful.options import DEFAULT_MODEL
from tests.support.processes import BIN, earful
from tests.support.speech import SPOKEN, plain


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "earful", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}


def test_a_cached_model_transcribes_with_no_network(engine):
    done = earful("transcribe", EXAMPLE_CLIP, env=os.environ | {"HF_ENDPOINT": "http://127.0.0.1:1"})
    assert (done.returncode, done.stderr) == (0, "")
    assert plain(done.stdout) == SPOKEN


def test_json_has_a_line_for_each_input_in_order(tmp_path, tiny_model):
    (tmp_path / "bad.wav").write_text("not audio")
    files = [tmp_path / "bad.wav", EXAMPLE_CLIP, tmp_path / "missing.wav"]
    done = earful("transcribe", *files, "--format", "json", "--model", tiny_model)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1
    assert [(each["id"], each["error"] is None) for each in results] == [(str(f), f == EXAMPLE_CLIP) for f in files]
    assert list(results[1]) == ["id", "duration", "language", "text", "words", "segments", "warnings", "error"]
    assert list(results[1]["words"][0]) == ["word", "start", "end", "confidence"]
    assert f"{files[2]}: cannot be opened: No such file" in done.stderr


def test_inputs_of_one_name_get_a_subtitle_file_each(tmp_path, tiny_model):
    files = [tmp_path / name for name in ("a/talk.flac", "b/talk.flac", "b/talk.wav", "b/other.flac")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.symlink_to(EXAMPLE_CLIP)
    flags = ["--format", "srt", "--model", tiny_model]
    assert "need --output-dir" in earful("transcribe", *files, *flags).stderr
    done = earful("transcribe", *files, *flags, "--output-dir", tmp_path / "out")
    assert (done.returncode, done.stdout) == (0, "")
    written = {str(file.relative_to(tmp_path / "out")): file.read_text() for file in (tmp_path / "out").rglob("*.srt")}
    assert sorted(written) == ["a/talk.srt", "b/talk.flac.srt", "b/talk.wav.srt", "other.srt"]
    assert set(written.values()) == {earful("transcribe", EXAMPLE_CLIP, *flags).stdout}


def test_a_terminal_gets_a_progress_bar_and_a_pipe_only_results(tiny_model):
    terminal, child_end = pty.openpty()
    command = [BIN / "earful", "transcribe", EXAMPLE_CLIP, EXAMPLE_CLIP, "--model", tiny_model]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=child_end, env=os.environ | {"TERM": "xterm"})
    os.close(child_end)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(terminal, 4096):
            shown += chunk
    assert b"Transcribing" in shown
    assert [line.split(b"\t")[0] for line in child.communicate()[0].splitlines()] == [bytes(EXAMPLE_CLIP)] * 2


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--model", "nobody/nothing"], DEFAULT_MODEL),
        (["--device", "tpu"], "cuda:N"),
        (["--language", "ja"], "whisper"),
        (["--threads", "0"], "threads=0"),
    ],
)
def test_a_wrong_setting_gets_one_line(flags, reason):
    done = earful("transcribe", EXAMPLE_CLIP, *flags, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert reason in done.stderr


@pytest.mark.parametrize("command", [[], ["transcribe"], ["bulk"], ["serve"]])
def test_help_imports_nothing_heavy(command):
    assert not imported_by(*command, "--help") & {"torch", "ray", "numpy"}


def test_transcribing_imports_neither_ray_nor_transformers(tiny_model):
    modules = imported_by("transcribe", str(EXAMPLE_CLIP), "--model", str(tiny_model))
    assert modules & {"torch", "ray", "transformers"} == {"torch"}


def test_the_processes_that_only_decode_import_no_torch():
    check = "import sys, app, pipelines.stages; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_users_own_modules_hide_none_of_earfuls(tmp_path):
    for name in ("app", "pipelines"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    command = [sys.executable, "-m", "earful", "serve", "--device=cuda:1"]
    assert "Ray assigns the GPUs" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
