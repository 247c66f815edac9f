"""The commands `serve` and `label` as real processes, on loopback."""

import contextlib
import re
import subprocess
import sys

import httpx

from tests import processes


@contextlib.contextmanager
def running(*arguments, cwd=None, port=0, env=()):
    """Yields the process, and a client of its address."""
    command = [sys.executable, "-m", "mixmatch_jax", *map(str, arguments), f"--port={port}"]
    environment = processes.environment() | dict(env)
    with subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


def wait_until_ready(client):
    processes.wait_until(lambda: client.get("/health").status_code == 200, pause=0.05)
