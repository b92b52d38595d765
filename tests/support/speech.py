import io
import re

import av
import numpy as np
import soundfile
import soxr

from earful.audio.samples import EXAMPLE_CLIP, RATE

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"

SPEECH = soundfile.read(EXAMPLE_CLIP, dtype="float32")[0]
SPEECH.flags.writeable = False
SPOKEN = (
    "earful turns speech into text would you like to judge the results for yourself just give it one short "
    "recording or a huge archive of them and watch how quickly the words appear"
)
CALL = np.tile(np.concatenate([SPEECH * 2**15, np.zeros(RATE)]).astype(np.int16), 2)
"""The same words twice, with a pause after each time."""


def plain(text):
    return " ".join(re.sub(r"[^\w']", " ", text.lower()).split())


def noises():
    """Sounds that are no speech."""
    random, clips = np.random.default_rng(0), []
    for seconds in (0.3, 0.8, 5):
        time = np.arange(int(seconds * RATE)) / RATE
        noise = random.normal(size=len(time))
        keys = (np.sin(4379 * time) + np.sin(7596 * time)) * (time % 0.4 < 0.2)
        sweep, knock = np.sin(600 * time + 900 * time**2), noise * np.exp(-9 * time)
        clips += [0.1 * each for each in (0 * noise, 0.01 * noise, noise, np.sin(2764 * time), keys, sweep, knock)]
    return clips


def encoded(samples, rate=RATE, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def transcoded(container, codec, rate, layout="mono", samples=SPEECH, gap=None, options=None, **settings):
    """The samples in any format that FFmpeg writes. `gap` is a time at which two seconds of packets go missing."""
    file = io.BytesIO()
    with av.open(file, "w", container, options=options or {}) as output:
        stream = output.add_stream(codec, rate, layout=layout, **settings)
        frame = av.AudioFrame.from_ndarray(
            np.ascontiguousarray(soxr.resample(samples, RATE, rate)[None]), "flt", "mono"
        )
        frame.sample_rate, frame.pts = rate, 0
        for packet in [*stream.encode(frame), *stream.encode()]:
            if gap is None or not gap <= packet.pts * packet.time_base < gap + 2:
                output.mux(packet)
    return file.getvalue()
