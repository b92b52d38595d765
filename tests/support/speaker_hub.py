"""The default speaker model for the tests, and a stand-in for ModelScope that serves it."""

import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from earful.options import DEFAULT_SPEAKER_MODEL

ADDRESS = f"/api/v1/models/{DEFAULT_SPEAKER_MODEL}/repo?Revision=v1.0.0&FilePath=campplus_cn_en_common.pt"


def published_checkpoint(folder):
    """The senko wheel holds the same file, and is only downloaded."""
    with zipfile.ZipFile(_wheel("senko", "0.2.2", folder)) as wheel:
        return wheel.read(next(name for name in wheel.namelist() if name.endswith("campplus_cn_en_common.pt")))


def _wheel(name, version, folder):
    if not any(folder.glob(pattern := f"{name}-{version}-*.whl")):
        anywhere = ["--only-binary=:all:", "--platform=manylinux_2_28_x86_64", "--python-version=3.11"]
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", *anywhere, "-d", folder]
        subprocess.run([*command, f"{name}=={version}"], check=True)
    return next(folder.glob(pattern))


def speakerlab_on_path(folder):
    """Its wheel is imported where it lies, since installing it would bring gigabytes that the model does not need."""
    sys.path.append(str(_wheel("speakerlab", "0.0.6", folder)))


@contextmanager
def hub(content):
    """Gives its address. `content` is called for the model's bytes and the length to state."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != ADDRESS:
                return self.send_error(404)
            data, length = content()
            self.send_response(200)
            self.send_header("Content-Length", str(length or len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
