"""Servers for the tests that run inside a namespace."""

import contextlib
import socket
import subprocess

from tests import processes

EMULATOR_PORT = 9023
_EMULATOR = f"127.0.0.1:{EMULATOR_PORT}"
# Each client has its own variables, and some read them as they are imported.
EMULATED_BUCKET = {
    "STORAGE_EMULATOR_HOST": f"http://{_EMULATOR}",
    "CLOUD_STORAGE_EMULATOR_ENDPOINT": f"http://{_EMULATOR}",
    "TENSORSTORE_GCS_HTTP_URL": f"http://{_EMULATOR}",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it needs gRPC, which the emulator lacks
    "FSSPEC_GCS_TOKEN": "anon",
    "NO_GCE_CHECK": "true",
    # A client that still looks for credentials asks the emulator, which has none.
    **dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"), _EMULATOR),
}


def require_only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run test_real_parts.py instead"


@contextlib.contextmanager
def serving(command, port, log):
    require_only_loopback()

    def listens():
        assert server.poll() is None, log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            processes.wait_until(listens, pause=0.2)
            yield
        finally:
            server.kill()
