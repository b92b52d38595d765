"""Running Earful's commands as a user does, and watching what they do on the network."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


def earful(*arguments, **settings):
    command = [BIN / "earful", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **settings)


class Sandbox:
    """An environment whose Ray meets no other, and whose processes can all be found."""

    def __init__(self, folder):
        from huggingface_hub.constants import HF_HOME

        self._mark, self._trace = uuid.uuid4().hex, Path(folder, "trace")
        self.home = Path(folder)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.env |= {
            "HOME": folder,
            "HF_HOME": HF_HOME,
            "RAY_TMPDIR": folder,
            "EARFUL_TEST_MARK": self._mark,
            # Ray renames its processes over their environment unless told to leave it.
            "SPT_NOENV": "1",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }

    def traced(self, *command):
        """The command under strace, where there is one."""
        calls = "trace=connect,sendto,sendmsg,sendmmsg"
        tracer = ["strace", "-f", "-qqY", "--seccomp-bpf", "-s0", "-e", calls, "-e", "signal=none", "-o", self._trace]
        return list(map(str, [*(tracer if shutil.which("strace") else []), *command]))

    def addresses_contacted(self):
        """None where there is no strace."""
        if self._trace.exists():
            # HAProxy readies a UDP socket for the system's name server, and has no name to ask about.
            trace = re.sub(r"<haproxy> connect\(.*htons\(53\).*", "", self._trace.read_text())
            return set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)', trace))
        return None

    def processes(self):
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get("EARFUL_TEST_MARK") == self._mark]

    def assert_left_no_trace(self):
        assert psutil.wait_procs(self.processes(), timeout=20)[1] == []
        contacted = self.addresses_contacted()
        assert contacted is None or {"127.0.0.1"} <= contacted <= {"127.0.0.1", "::1"}

    def stop(self):
        for process in self.processes():
            try:  # noqa: SIM105
                process.send_signal(signal.SIGKILL)
            except psutil.NoSuchProcess:
                pass


def keep_ray_private(box):
    """A Ray that Ray's own commands start is the user's to keep private; docs/bulk.md has these same steps."""
    (box.home / "ray_bootstrap_config.yaml").write_text("{}")
    box.env |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",  # Or its workers starve beside the other tests.
    }


@contextmanager
def sandbox():
    # Short, because the path of a Unix socket is limited to about a hundred bytes.
    with tempfile.TemporaryDirectory(prefix="e", dir="/tmp", ignore_cleanup_errors=True) as folder:
        box = Sandbox(folder)
        try:
            yield box
        finally:
            box.stop()
