"""From any recording to samples."""

import io
import socket
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from earful.audio import lossless
from earful.audio.compressed import read_compressed
from earful.audio.decode import decode
from earful.audio.lossless import UnreadableError
from earful.audio.mp3 import read_whole_mp3
from earful.audio.samples import RATE
from earful.audio.sources import CUT_SHORT, Reading, Upload
from earful.errors import AudioError
from tests.support.speech import SPEECH, encoded, transcoded

FORMATS = {
    "WAV, 8 bits": lambda: encoded(SPEECH, subtype="PCM_U8"),
    "WAV, mu-law": lambda: encoded(SPEECH, subtype="ULAW"),
    "WAV, GSM": lambda: encoded(soxr.resample(SPEECH, RATE, 8000), 8000, subtype="GSM610"),
    "RF64": lambda: encoded(SPEECH, format="RF64"),
    "AIFF": lambda: encoded(SPEECH, format="AIFF"),
    "SPHERE": lambda: encoded(SPEECH, format="NIST"),
    "FLAC": lambda: encoded(SPEECH, format="FLAC"),
    "Vorbis": lambda: encoded(SPEECH, format="OGG"),
    "MP3": lambda: transcoded("mp3", "libmp3lame", 48_000, "stereo"),
    "Opus": lambda: transcoded("ogg", "libopus", 48_000),
    "AAC": lambda: transcoded("adts", "aac", 22_050),
    "WebM": lambda: transcoded("webm", "libopus", 48_000),
    "WebM, live": lambda: transcoded("webm", "libopus", 48_000, options={"live": "1"}),
    "M4A, 7.1": lambda: transcoded("mp4", "aac", 48_000, "7.1"),
}


def read(source, **settings):
    reading = Reading(**settings)
    blocks = [block / 2**15 if block.dtype == np.int16 else block for block in decode(source, reading)]
    return np.concatenate(blocks).squeeze(), reading.warnings


def likeness(samples, original=SPEECH):
    """The correlation of their loudness over time, which survives any speech codec and its delay."""
    frames = min(len(samples), len(original)) // 3200
    return np.corrcoef([each[: frames * 3200].reshape(frames, -1).std(1) for each in (samples, original)])[0, 1]


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_known_by_its_content_and_a_cut_gets_a_warning(name, tmp_path):
    (path := tmp_path / "misleading.gsm").write_bytes(data := FORMATS[name]())
    samples, warnings = read(path)
    assert len(samples) == pytest.approx(len(SPEECH), abs=0.1 * RATE)
    assert likeness(samples) > 0.8
    assert warnings == []
    np.testing.assert_array_equal(read(data)[0], samples)
    if "M4A" not in name:  # Its index is at its end.
        part, warnings = read(data[: len(data) * 2 // 3 + 1])
        assert warnings == [CUT_SHORT]
        assert 0.4 * len(samples) < len(part) < 0.8 * len(samples)
        assert likeness(part, samples) > 0.99


def test_tags_in_another_encoding_do_no_harm():
    data = transcoded("mp4", "aac", 22_050).replace(b"Lavf", b"L\xe4v\xff").replace(b"SoundH", b"S\xf6und\xff")
    assert likeness(read(data)[0]) > 0.8


def test_amr():
    frames = np.random.default_rng(0).integers(256, size=(50, 32), dtype=np.uint8)  # FFmpeg has no encoder for it.
    frames[:, 0] = 0x3C
    samples, warnings = read(b"#!AMR\n" + frames.tobytes())
    assert (len(samples), samples.any(), warnings) == (RATE, True, [])


def test_a_headerless_format_is_known_by_its_extension():
    frame = b"\xd8\x20\xa2\xe1\x5a" + b"\x50\x00\x49\x24\x92\x49\x24" * 4  # 20 ms of GSM's silence
    assert len(read(Upload("prompt.GSM", frame * 50))[0]) == RATE


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_a_streamed_wav_with_no_length_is_read_whole(size):
    data = bytearray(encoded(SPEECH))
    data[4:8] = data[40:44] = size.to_bytes(4, "little")
    samples, warnings = read(data)
    assert (len(samples), warnings) == (len(SPEECH), [])


def test_joined_files_are_read_to_the_end():
    mp3 = transcoded("mp3", "libmp3lame", 48_000, "stereo") + transcoded("mp3", "libmp3lame", 22_050)
    for data in (mp3, transcoded("ogg", "libopus", 48_000) * 2):
        assert len(read(data)[0]) == pytest.approx(2 * len(SPEECH), abs=0.2 * RATE)


def test_a_dropout_keeps_the_later_times():
    samples, _ = read(transcoded("webm", "libopus", 48_000, gap=3))
    assert likeness(samples[6 * RATE :], SPEECH[6 * RATE :]) > 0.95


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_parallel_ranges_join_without_a_seam(rate, monkeypatch):
    stereo = np.stack([soxr.resample(SPEECH, RATE, rate)] * 2, 1)
    whole = read(data := encoded(stereo, rate, "FLAC"))[0]
    monkeypatch.setattr(lossless, "_RANGE_VALUES", 100_000)
    np.testing.assert_allclose(read(data)[0], whole, atol=1e-5)
    part, warnings = read(data[: len(data) // 2])
    assert warnings == [CUT_SHORT] and len(part) > 5 * RATE
    np.testing.assert_allclose(part[:-100], whole[: len(part) - 100], atol=1e-4)


def test_channels_in_opposite_phase_do_not_cancel():
    for source in (np.stack([SPEECH, -SPEECH], 1), encoded(np.stack([SPEECH, -SPEECH], 1))):
        np.testing.assert_allclose(read(source)[0], SPEECH, atol=1e-4)
    np.testing.assert_allclose(read(np.stack([SPEECH, SPEECH[::-1]], 1))[0], (SPEECH + SPEECH[::-1]) / 2)


def test_an_array_may_come_with_its_rate():
    fast = soxr.resample(SPEECH, RATE, 48_000)
    for source in ((fast, 48_000), (48_000, (fast * 2**15).astype(np.int16))):
        assert np.corrcoef(read(source)[0], SPEECH)[0, 1] > 0.999


def test_a_playlist_is_never_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.wav").write_bytes(encoded(SPEECH))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        lists = {"a.ffconcat": "ffconcat version 1.0\nfile secret.wav\n"}
        for name, target in (("a.m3u8", address), ("b.m3u8", tmp_path / "secret.wav")):
            lists[name] = (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:11,\n{target}\n#EXT-X-ENDLIST\n"
            )
        for name, text in lists.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(AudioError, match="cannot be decoded"):
                read(name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_limit_holds_with_or_without_a_stated_length():
    for source in (SPEECH, FORMATS["FLAC"](), FORMATS["WebM, live"]()):
        with pytest.raises(AudioError, match="max_hours"):
            read(source, max_hours=10 / 3600)


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lossless, "usable_cores", lambda: 2)
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", RATE, 1) as file:
        for _ in range(320):
            file.write(SPEECH)
    tracemalloc.start()
    length = sum(map(len, decode(tmp_path / "hour.wav", Reading())))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert length == 320 * len(SPEECH)
    assert peak < 30e6


@pytest.mark.parametrize("name", FORMATS)
def test_a_spoilt_file_gives_samples_or_an_audio_error(name):
    data, random, outcomes = FORMATS[name]()[:30_000], np.random.default_rng(0), []
    for _ in range(25):
        spoilt = np.frombuffer(data, np.uint8).copy()
        spoilt[random.integers(random.choice([60, 600, len(data)]), size=4)] = random.integers(256, size=4)
        try:
            outcomes.append(all(np.isfinite(block).all() for block in decode(spoilt.tobytes(), Reading(max_hours=0.2))))
        except AudioError as error:
            outcomes.append(len(str(error).splitlines()) == 1)
    assert all(outcomes)


def test_real_files_of_every_format(data):
    decoded = {path.name: read(path) for path in (data / "formats").iterdir()}
    assert [name for name, (_, warnings) in decoded.items() if warnings] == ["truncated-adts-mpeg4.aac"]
    same = [samples for name, (samples, _) in decoded.items() if name.startswith("audio-")]
    assert min(np.corrcoef(same)[0]) > 0.99
    big_endian, rate = soundfile.read(data / "formats/RIFX-16bit-mono.wav")
    np.testing.assert_allclose(decoded["RIFX-16bit-mono.wav"][0], soxr.resample(big_endian, rate, RATE), atol=1e-4)
    assert likeness(decoded["nasa_13013.mp4"][0], decoded["nasa_13013.mp4.audio_44100.mp3"][0]) > 0.95


@pytest.mark.parametrize("header", ["1", "0"])
def test_a_whole_mp3_decodes_alike_on_the_quick_path_and_no_other_takes_it(header):
    whole = transcoded("mp3", "libmp3lame", 48_000, options={"write_xing": header})
    quick = np.concatenate(list(read_whole_mp3(lambda: io.BytesIO(whole), Reading())))
    np.testing.assert_allclose(
        quick, np.concatenate(list(read_compressed(io.BytesIO(whole), "", Reading()))), atol=1e-4
    )
    for broken in (whole + whole, whole[:-50], whole[:9000] + bytes(900) + whole[9900:]):
        with pytest.raises(UnreadableError):
            read_whole_mp3(lambda broken=broken: io.BytesIO(broken), Reading())
