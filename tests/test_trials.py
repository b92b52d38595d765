"""Scoring trials and exporting vectors, on outputs whose rows the tests write."""

import json

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earful.errors import SetupError
from earful.formats.output.folder import Output
from earful.formats.output.schema import as_table, embedding_schema
from earful.formats.speaker_lists import read_speakers, read_trials
from earful.scoring.trials import Tradeoff
from earful.stores import Stores
from tests.support.processes import earful

VECTORS = {"a/1.wav": [1, 0, 0], "a/2.wav": [3, 1, 0], "b/1.wav": [0, 2, 0], "b/é 2.wav": [0, 1, 1], "c/1.wav": None}
IDS = list(VECTORS)


@pytest.fixture
def output(tmp_path):
    rows = [{"id": name, "embedding": it, "error": None if it else "silent"} for name, it in VECTORS.items()]
    with (output := Output(str(tmp_path / "out"), Stores())).claimed():
        output.write_record({"finished": True, "settings": {"task": "embed"}})
        output.add(as_table(rows[:2], embedding_schema(3)))
        output.add(as_table(rows[2:], embedding_schema(3)))
    (tmp_path / "utt2spk").write_text("a/1.wav ann\na/2.wav ann\nb/1.wav bo\nb/é_2.wav bo\nc/1.wav cy\nd/1.wav di\n")
    return tmp_path / "out"


def test_kaldiio_reads_the_vectors_of_clips_and_speakers(output, tmp_path):
    done = earful("export", "out", "--format=ark", "--output-dir=x", "--utt2spk=utt2spk", cwd=tmp_path)
    assert (done.returncode, "lacks: 1" in done.stderr, "no result: 1" in done.stderr) == (0, True, True)
    clips = {name.replace(" ", "_"): vector for name, vector in VECTORS.items() if vector}
    for name, expected in [("xvector", clips), ("spk_xvector", {"ann": [2, 0.5, 0], "bo": [0, 1.5, 0.5]})]:
        for found in (
            kaldiio.load_ark(f"{tmp_path}/x/{name}.ark"),
            kaldiio.load_scp(f"{tmp_path}/x/{name}.scp").items(),
        ):
            assert [(key, vector.tolist()) for key, vector in found] == sorted(expected.items())
    assert (tmp_path / "x/num_utts.ark").read_text() == "ann 2\nbo 2\n"
    rows = map(json.loads, earful("export", output).stdout.splitlines())
    assert {row["id"]: row["embedding"] for row in rows} == VECTORS
    assert "--task transcribe" in earful("export", output, "--format=csv").stderr


def test_scores_error_rates_and_the_plot(output, tmp_path):
    trials = "ann a/1 target\nbo a/1 nontarget\nb/1 a/2 nontarget\nb/1 b/é_2 target\nc/1 a/1 nontarget\n"
    (tmp_path / "trials").write_text(trials)
    flags = ["--trials=trials", "--utt2spk=utt2spk", "--scores=scores", "--det=det.png", "--json"]
    report = json.loads(earful("score", "out", *flags, cwd=tmp_path).stdout)
    assert (report["eer"]["percent"], report["min_dcf"]["cost"], report["failed_trials"]) == (0, 0, 1)
    assert 0.1**0.5 < report["eer"]["threshold"] < 0.5**0.5
    assert (tmp_path / "scores").read_text().splitlines()[3] == "b/1.wav b/é_2.wav 0.707107"
    assert (tmp_path / "det.png").read_bytes().startswith(b"\x89PNG")
    assert "--trials" in earful("score", output).stderr


@pytest.mark.parametrize(
    "text",
    [
        "a/1.wav a/2.wav target\na/1.wav b/1.wav nontarget\n",
        "1 a/1.wav a/2.wav\n0 a/1.wav b/1.wav",
        "\ufeffMy trials\r\n\r\nenroll;test;label\r\na/1;a/2;Target\r\n;;\r\na/1;b/1;NonTarget\r\n",
        '"a-1","a-2","1"\n"a-1","b-1","0"\n',
        "# made by hand\na\\1.m4a\ta\\2.m4a\ttgt\n  a/1.wav \tb/1.wav\timp\t\n",
    ],
)
def test_trial_lists_as_users_save_them(tmp_path, text):
    (tmp_path / "trials").write_text(text)
    pairs, is_target = read_trials(str(tmp_path / "trials"), IDS)
    assert (pairs.tolist(), is_target.tolist()) == ([[0, 1], [0, 2]], [True, False])


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_trials, "1 a/1.wav a/2.wav\n0 a/1.wav z.wav", "line 2: the output has no id z.wav"),
        (read_trials, "a/1.wav a/2.wav\n", "line 1: a trial is"),
        (read_trials, "a/1.wav a/2.wav maybe\na/1.wav a/2.wav target", "line 1: a trial is"),
        (read_trials, "\n", "no trials"),
        (read_speakers, "a/1.wav ann\na/1.wav bo", "line 2: .* already has"),
        (read_speakers, "ann a/1.wav a/2.wav", "No line"),
    ],
)
def test_a_wrong_list_gets_its_line_and_cause(tmp_path, read, text, cause):
    (tmp_path / "list").write_text(text)
    with pytest.raises(SetupError, match=cause):
        read(str(tmp_path / "list"), IDS)


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=30)] * 2, st.floats(0.01, 0.99))
def test_error_rates_equal_those_of_trying_every_threshold(targets, others, prior):
    tradeoff = Tradeoff.of(np.array(targets + others, float), np.arange(len(targets + others)) < len(targets))
    rates = [(np.mean(np.less(targets, at)), np.mean(np.greater_equal(others, at))) for at in range(14)]
    assert max(map(min, rates)) - 1e-9 <= tradeoff.equal_error()[0] <= min(map(max, rates)) + 1e-9
    costs = [(prior * miss + (1 - prior) * alarm) / min(prior, 1 - prior) for miss, alarm in rates]
    assert tradeoff.least_cost(prior)[0] == pytest.approx(min(costs))
