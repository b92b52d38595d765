"""Each kind of input, down to the samples that reach the model. No Ray is needed for that."""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earful.audio.samples import RATE
from earful.audio.segments import Segmenter
from earful.errors import SetupError
from earful.formats.manifests import read_inputs
from earful.options import BulkOptions
from earful.stores import Stores
from pipelines import reading
from pipelines.isolation import isolated_events
from pipelines.plan import Input
from pipelines.reading import End, Reader, by_recording
from pipelines.shares import likely_seconds, pack, share_out, unpack
from tests.support.speech import SPEECH, encoded

WHOLE = (SPEECH * 2**15).astype(np.int16)
A, B = WHOLE[:48_000], WHOLE[48_000:80_000]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clips").mkdir()
    for name, samples in (("a.wav", A), ("clips/b.flac", B), ("whole.wav", WHOLE)):
        (tmp_path / name).write_bytes(encoded(samples, format=name.split(".")[1]))
    return tmp_path


@pytest.fixture
def read(tiny_model):
    """By id: the reference, and the samples or the error."""

    def read(location, events=Reader.events, **settings):
        stores, options = Stores(), BulkOptions.parse({"model": tiny_model} | settings)
        inputs = [Input(item, None) for item in read_inputs(stores.add(str(location)), options, stores)]
        found = {}
        for share in share_out(inputs, {each.item.id: likely_seconds(each) for each in inputs}, 100):
            recordings = by_recording(unpack(pack(share)))
            stream = events(Reader(options, stores, 600, 1), recordings)
            for item, *_ in (each for same in recordings for each in same):
                pieces = []
                while not isinstance(event := next(stream), End):
                    pieces += [piece.samples for piece in event.pieces]
                found[item.id] = (item.reference, event.error or np.concatenate(pieces))
        return found

    return read


def write(path, text):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def add_members(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize(
    "text",
    [
        'wav_filename,wav_filesize,transcript\na.wav,1,"one, two"\nclips/b.flac,2,zwölf\n',
        "\ufeffCalls of May\r\n\r\n Path ;Duration;TEXT\r\na.wav;3,0;one, two\r\n;;\r\nclips\\b.flac;2,0;zwölf;\r\n",
        'file\tsentence\nFOLDER/a.wav\t"one, two"\nclips/b.flac\tzwölf',
        '{"audio_filepath": "a.wav", "duration": 1, "text": "one, two"}\n\n'
        '{"text": "zwölf", "audio_filepath": "clips/b.flac"}',
    ],
)
def test_tables_and_json_lines_as_people_save_them(folder, read, text):
    text = text.replace("FOLDER", str(folder))
    for manifest in (write(folder / "m.txt", text), write(folder / "m.gz", gzip.compress(text.encode()))):
        np.testing.assert_equal(list(read(manifest).values()), [("one, two", A), ("zwölf", B)])


def test_a_list_a_folder_and_a_pattern(folder, read):
    listed = write(folder / "elsewhere/list", '# mine\n"a.wav"\n\nclips/b.flac \nmissing.wav\n')
    found = read(listed, audio_root=str(folder))
    assert "No such file" in found.pop("missing.wav")[1]
    np.testing.assert_equal(found, {"a.wav": (None, A), "clips/b.flac": (None, B)})
    (folder / "._a.wav").touch()
    os.symlink(folder, folder / "clips/again")
    (folder / os.fsdecode(b"caf\xe9.WAV")).write_bytes(encoded(B))
    assert list(read(folder)) == ["a.wav", "caf\\xe9.WAV", "whole.wav", "clips/b.flac"]
    assert list(read(folder / "*/b.*")) == ["clips/b.flac"]


def test_librispeech_and_common_voice(folder, read):
    write(folder / "libri/84/12/84-12-0000.flac", encoded(A, format="FLAC"))
    write(folder / "libri/84/12/84-12.trans.txt", "84-12-0000 ONE TWO\n84-12-0001 ABSENT\n")
    np.testing.assert_equal(read(folder / "libri"), {"84/12/84-12-0000.flac": ("ONE TWO", A)})
    table = write(folder / "test.tsv", 'client_id\tpath\tsentence\tlocale\nx\tb.flac\t"Open quote\tde\n')
    np.testing.assert_equal(read(table), {"b.flac": ('"Open quote', B)})
    saved = write(folder / "saved.tsv", 'path\ttext\na.wav\t"two\nlines"\nclips/b.flac\t"a\ttab"\n')
    assert [reference for reference, _ in read(saved).values()] == ["two\nlines", "a\ttab"]


def test_segments_of_one_recording_are_decoded_once(folder, read, monkeypatch):
    decoded, decode = [], reading.decode
    monkeypatch.setattr(reading, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    rows = [
        {"audio_filepath": "whole.wav", "offset": start, "duration": length}
        for start, length in [(3, 2), (0, 3), (1, 0), (20, 1)]
    ]
    found = read(write(folder / "nemo.json", "\n".join(map(json.dumps, rows))))
    assert "after the recording's end" in found.pop("whole.wav@20-21")[1]
    expected = {"whole.wav@0-3": (None, A), "whole.wav@3-5": (None, B), "whole.wav@1": (None, WHOLE[RATE:])}
    np.testing.assert_equal((found, decoded), (expected, [1]))


def test_speechbrain_counts_in_the_files_own_samples(folder, read):
    write(folder / "slow.wav", encoded(WHOLE, 8000))
    rows = "ID,duration,wav,start,stop,wrd\nx,9,$data_root/slow.wav,8000,24000,HI\ny,3,a.wav,0,0,\n"
    found = read(write(folder / "sb.csv", rows))
    assert (len(found["x"][1]), found["x"][0], len(found["y"][1])) == (2 * RATE, "HI", len(A))


def test_a_kaldi_folder(folder, read):
    write(folder / "packed.ark", b"r3 " + encoded(B) + b"r4 " + encoded(A))
    write(folder / "wav.scp", "r1 whole.wav\nr2  cat a.wav |\nr3 packed.ark:3\nr4 cat absent | cat |\n")
    with pytest.raises(SetupError, match=r"wav.scp, line 2: .*--allow-commands"):
        read(folder)
    found = read(folder, allow_commands=True)
    assert "its command failed with status 1: cat: absent" in found.pop("r4")[1]
    np.testing.assert_equal(found, {"r1": (None, WHOLE), "r2": (None, A), "r3": (None, B)})
    write(folder / "segments", "u2 r1 3.0 5.0\nu1 r2 0 -1\n")
    write(folder / "text", "u1 ONE\nu2\n")
    np.testing.assert_equal(read(folder, allow_commands=True), {"u1": ("ONE", A), "u2": ("", B)})


def test_a_crash_costs_only_its_own_recording(folder, read):
    write(folder / "wav.scp", "r1 a.wav\nr2 kill -SEGV $PPID |\nr3 clips/b.flac\n")
    expected = {"r1": (None, A), "r2": (None, "its decoder crashed (Segmentation fault)"), "r3": (None, B)}
    np.testing.assert_equal(read(folder, isolated_events, allow_commands=True), expected)


def test_a_hang_ends_the_process_and_a_slow_consumer_does_not():
    script = """if True:
        import time
        from pipelines import watchdog
        watchdog.HUNG_SECONDS = 0.5
        for _ in watchdog.ending_on_a_hang(map(time.sleep, [0, 0, 60])):
            time.sleep(0.8)
            print("step", flush=True)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout) == (1, "step\nstep\n")


@pytest.mark.parametrize(
    "audio",
    [
        ["a.wav", "clips/b.flac"],
        [encoded(A), encoded(B)],
        [{"bytes": encoded(A), "path": "x.wav"}, {"bytes": encoded(B), "path": None}],
        pa.array([{"path": "a.wav"}, {"path": "clips/b.flac"}], pa.struct({"bytes": pa.binary(), "path": pa.string()})),
        [{"array": samples, "sampling_rate": RATE} for samples in (A, B)],
    ],
    ids=["paths", "bytes", "hugging-face", "hugging-face-paths", "arrays"],
)
@pytest.mark.parametrize("row_group", [1, 2])
def test_parquet(folder, read, audio, row_group):
    pyarrow.parquet.write_table(pa.table({"sound": audio, "said": ["one", "two"]}), folder / "m.parquet", row_group)
    found = read(folder / "m.parquet", audio_column="sound", text_column="said")
    np.testing.assert_equal(list(found.values()), [("one", A), ("two", B)])


def test_webdataset_shards(tmp_path, read):
    add_members(tmp_path / "s-08.tar", {"x/1.txt": b"one\n", "x/1.wav": encoded(A)})
    add_members(tmp_path / "s-09.tar", {"2.flac": encoded(B, format="FLAC"), "2.json": b'{"text": "two"}'})
    for location in (tmp_path, tmp_path / "*.tar", tmp_path / "s-{08..09}.tar"):
        np.testing.assert_equal(read(location), {"x/1": ("one", A), "2": ("two", B)})
    with pytest.raises(SetupError, match=r"s-10\.tar: No such file"):
        read(tmp_path / "s-{08..10}.tar")
    os.truncate(tmp_path / "s-09.tar", 2000)
    with pytest.raises(SetupError, match="whole tar file"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wav\nb.wav\n\na.wav\n", r"line 4: the id a.wav is also that of .*line 1"),
        ("id,path\n1,a.wav\n1,b.wav\n", r"line 3: the id 1 is also that of .*line 2"),
        ("path,text\na.wav,one, two\n", "line 2: there are 3 fields and 2 columns"),
        ('path,text\na.wav,fine\nb.wav,"open\nc.wav,lost\n', "line 3: its quotation marks do not match"),
        ("path,text\n,one\n", "line 2: path is empty"),
        ("sound,text\na.wav,one\n", "line 1: .*--audio-column"),
        ("path,offset,duration\na.wav,0:03,1\n", "line 2: offset is '0:03'"),
        ("path,start,end\na.wav,2,1\n", "line 2: the segment ends at 1"),
        ('{"audio_filepath": "a.wav"}\n{"audio_filepath": \n', "line 2: this is not JSON"),
        ('{"audio_filepath": "a.wav"}\n{"text": "x"}\n', "line 2: no column holds the audio"),
        ('{"audio_filepath": "a.wav", "offset": NaN}', "line 1: offset is 'nan'"),
        ("path,text\na.wav,zwölf\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("path,text\n", "no recordings"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_line_and_cause(folder, read, text, message):
    with pytest.raises(SetupError, match=message):
        read(write(folder / "manifest", text))


@given(
    st.lists(st.integers(0, 40), max_size=8), st.lists(st.tuples(st.integers(0, 200), st.none() | st.integers(1, 99)))
)
def test_segments_get_their_own_samples_however_they_overlap(blocks, stretches):
    samples = np.arange(sum(blocks))
    segmenter = Segmenter(iter(np.split(samples, np.cumsum(blocks, dtype=int))))
    bounds = [(start, length and start + length) for start, length in sorted(stretches, key=lambda pair: pair[0])]
    for (start, end), following in zip(bounds, [*(start for start, _ in bounds[1:]), None], strict=False):
        assert [value for block in segmenter.segment(start, end, following) for value in block] == list(
            samples[start:end]
        )


def test_the_public_samples(data):
    counts = {
        "manifests/speechbrain.csv": 4,
        "manifests/deepspeech/ru.csv": 1,
        "manifests/kaldi": 3,
        "librispeech": 649,
    }
    for name, count in (counts | {"common-voice/*/validated.tsv": 120}).items():
        items = read_inputs(str(data / name), BulkOptions(allow_commands=True), Stores())
        assert len(items) == count and all(item.reference for item in items)
        assert all(item.audio.kind == "command" or os.path.isfile(item.audio.location) for item in items)
