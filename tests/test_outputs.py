"""Resuming, scoring and exporting, on outputs whose rows the tests write."""

import csv
import io
import json
import os

import pyarrow as pa
import pysubs2
import pytest

from earful.errors import SetupError
from earful.formats.manifests import read_inputs
from earful.formats.manifests.item import Audio, Item, Stretch
from earful.formats.output.folder import Output
from earful.formats.output.schema import transcript_schema
from earful.options import BulkOptions
from earful.results import Transcript, Word
from earful.scoring.errors import Clip, score
from earful.stores import Stamp, Stores
from pipelines.plan import fingerprint, make_plan
from tests.support.processes import earful


def make_output(folder, rows):
    output = Output(str(folder), Stores())
    with output.claimed():
        output.write_record({"finished": True, "settings": BulkOptions().model_dump()})
        output.add(
            pa.Table.from_pylist([Transcript("").as_dict() | row for row in rows], transcript_schema(BulkOptions()))
        )
    return output


def test_only_new_changed_and_retried_inputs_are_planned(tmp_path):
    def plan(folder="audio", retry_failed=False):
        items = read_inputs(str(tmp_path / folder), BulkOptions(), Stores())
        return make_plan(items, Output(str(tmp_path / "out"), Stores()), Stores(), retry_failed)

    for folder in ("audio", "other"):
        (tmp_path / folder).mkdir()
        for name in ("same", "changed", "failed", "gone"):
            (tmp_path / folder / f"{name}.wav").write_text(name)
    make_output(
        tmp_path / "out",
        [
            {
                "id": item.id,
                "path": item.audio.location,
                "fingerprint": fingerprint(item, stamp),
                "error": "x" if "failed" in item.id else None,
            }
            for item, stamp in plan().todo
        ],
    )
    assert (plan().todo, plan().done, plan().failed) == ([], 4, 1)
    with pytest.raises(SetupError, match="under the same id"):
        plan("other")
    os.utime(tmp_path / "audio/changed.wav", (1, 1))
    (tmp_path / "audio/new.wav").touch()
    (tmp_path / "audio/gone.wav").unlink()
    (tmp_path / "audio/gone.wav").symlink_to("unmounted")
    assert ([each.item.id for each in plan().todo], plan().vanished) == (["changed.wav", "new.wav"], 1)
    assert list(plan(retry_failed=True).outdated.values()) == [["changed.wav", "failed.wav"]]


def test_a_fingerprint_is_what_format_1_stored():

    item = Item("a", Audio("/a.wav"), "m", 1, "zwölf", "de", Stretch("a", 1.5, 2.0))
    assert fingerprint(item, Stamp(10, 20)) == -7814354270760787950


def test_score_counts_each_kind_of_error_and_failed_inputs_as_deletions(tmp_path):
    rows = [
        {"id": "same", "reference": "MISTER BROWN PAID TWENTY DOLLARS", "text": "Mr. Brown paid $20."},
        {"id": "mixed", "reference": "the cat sat on the mat", "text": "the bat sat the mat again"},
        {"id": "failed", "reference": "all gone", "text": "nonsense", "error": "cannot be decoded"},
        {"id": "noise", "reference": "[noise]", "text": "yes"},
        {"id": "unknown", "text": "no reference"},
    ]
    make_output(tmp_path, rows)
    printed = earful("score", tmp_path).stdout
    assert printed.startswith("%WER 41.67 [ 5 / 12, 1 ins, 3 del, 1 sub ]\n%CER ")
    assert "counted as deletions: 1 (failed)" in printed
    assert "mixed: 3 / 6\n  the [-cat-]{+bat+} sat [-on-] the mat {+again+}" in printed
    report = json.loads(earful("score", tmp_path, "--json", "--normalize=none").stdout)
    assert (report["wer"]["errors"], report["wer"]["length"], report["failed"]) == (11, 14, ["failed"])


@pytest.mark.parametrize(
    ("language", "reference", "text", "errors", "length"),
    [
        ("de", "Zwölf Bären, bitte!", "12 bären bitte", 0, 3),
        ("de", "schön", "schon", 1, 1),
        (None, "Мой дом.", "мои дом", 1, 2),
        ("tr", "İstanbul IŞIK", "istanbul \u0131ş\u0131k", 0, 2),
        ("zh-CN", "今天很好。", "今天 不好", 1, 4),
        (None, "今日は晴れ", "今日は雨", 2, 5),
    ],
)
def test_normalising_suits_the_language(language, reference, text, errors, length):
    words = score([Clip("x", reference, text, language)]).words
    assert (words.total, words.length) == (errors, length)


def test_export(tmp_path):
    def said(word):
        return Transcript("", 2, text=word, words=(Word(word, 0.5, 1.5, 1),)).as_dict()

    rows = [
        said("=1+1") | {"id": "../../my call.wav"},
        said("Later") | {"id": "u2", "recording": "talk.v1", "offset": 60.0},
        said("Sooner") | {"id": "u1", "recording": "talk.v1", "offset": 10.0},
        {"id": "@bad", "error": "cannot be decoded"},
    ]
    make_output(output := tmp_path / "out", rows)
    assert [json.loads(line)["text"] for line in earful("export", output).stdout.splitlines()] == [
        "=1+1",
        "Later",
        "Sooner",
        "",
    ]
    table = csv.DictReader(io.StringIO(earful("export", output, "--format=csv").stdout.removeprefix("\ufeff")))
    assert [(row["id"], row["text"]) for row in table][:2] == [("../../my call.wav", "'=1+1"), ("'@bad", "")]
    assert earful("export", output, "--format=kaldi").stdout == "../../my_call.wav =1+1\n@bad\nu1 Sooner\nu2 Later\n"
    assert "failed" in earful("export", output, "--format=srt", "--output-dir", tmp_path / "a/b").stderr
    assert sorted(tmp_path.rglob("*.srt")) == [tmp_path / "a/b/my call.srt", tmp_path / "a/b/talk.v1.srt"]
    assert [(cue.start, cue.text) for cue in pysubs2.load(tmp_path / "a/b/talk.v1.srt")] == [
        (10_500, "Sooner"),
        (60_500, "Later"),
    ]


def test_what_is_no_output_or_a_later_format_is_refused(tmp_path):
    assert "is not the output" in earful("score", tmp_path).stderr
    (tmp_path / "_earful.json").write_text('{"format_version": 2}')
    done = earful("export", tmp_path)
    assert (done.returncode, "format version 2" in done.stderr) == (2, True)
