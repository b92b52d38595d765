"""Stream a 16-bit WAV file and print each utterance: python examples/live_client.py call.wav [ws://127.0.0.1:8000]"""

import json
import sys

from websockets.sync.client import connect

with open(sys.argv[1], "rb") as file, connect([*sys.argv, "ws://127.0.0.1:8000"][2]) as socket:
    for frame in [*iter(lambda: file.read(8000), b""), '{"eof": 1}']:
        socket.send(frame)
        if text := json.loads(socket.recv()).get("text"):
            print(text)
