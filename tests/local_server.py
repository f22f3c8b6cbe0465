"""A real Messages API server that is kept outside the project: llama.cpp with a small model.

Import the fixture `local_server` into a test module, and mark its tests slow.
"""

import os
import signal
import socket
import subprocess
import time
from urllib.request import urlopen

import pytest

from tests.support import SHARED

LOCAL_SERVER = SHARED / "local-server"
_FIRST_START_SECONDS = 1200  # It installs llama.cpp and converts the model.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def local_server(tmp_path_factory):
    """The base URL of a server with the model "smol". It needs `Connection: close`."""
    if not LOCAL_SERVER.is_dir():
        pytest.skip("needs the llama.cpp server of ../shared/local-server")
    port, log = free_port(), tmp_path_factory.mktemp("local-server") / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [LOCAL_SERVER / "start", str(port)],
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        base_url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _FIRST_START_SECONDS
        while not _is_healthy(base_url):
            if process.poll() is not None and "micromamba: command not found" in log.read_text():
                pytest.skip("needs micromamba, which installs llama.cpp")
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield base_url
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_healthy(base_url):
    try:
        urlopen(f"{base_url}/health", timeout=5).close()
    except OSError:
        return False
    return True
