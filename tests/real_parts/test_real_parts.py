"""Slurm and Google's storage clients, which the other tests replace with stand-ins.

Each `inside_*.py` runs in namespaces of its own. Their network is loopback alone, so nothing can
reach a cloud or a metadata server, and all of their processes end with them.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import processes
from tests.real_parts import daemons

pytestmark = pytest.mark.exhaustive

UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
SET_UP = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost"


def run_inside(name, home):
    tried = subprocess.run(
        ["sh", "-c", f'"$@" sh -c "{SET_UP}"', "-", *UNSHARE], capture_output=True
    )
    if tried.returncode:
        pytest.skip(f"a network namespace takes Linux, root and iproute2: {tried.stderr.decode()}")
    # Nothing else is passed on, so neither credentials nor proxies are.
    environment = {
        name: value
        for name, value in processes.environment().items()
        if name.startswith(("JAX_", "XLA_", "PYTHONPATH", "PYTEST_ADDOPTS"))
    }
    environment |= {"HOME": home, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= daemons.EMULATED_BUCKET
    tests = [
        sys.executable,
        "-m",
        "pytest",
        f"--basetemp={home}/tmp",
        Path(__file__).with_name(name),
    ]
    # The shell stays as process 1, to collect the daemons' orphans.
    command = [*UNSHARE, "sh", "-c", f'{SET_UP} && "$@"; exit', "-", *tests]
    assert not subprocess.run(command, env=environment, cwd=processes.ROOT, timeout=3600).returncode


def test_slurm(tmp_path):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch"))):
        pytest.skip("Slurm is absent: apt-get install slurmctld slurmd slurm-client")
    run_inside("inside_slurm.py", tmp_path)


def test_a_bucket(tmp_path):
    if not importlib.util.find_spec("gcp_storage_emulator"):
        pytest.skip("the emulator is absent: pip install gcp-storage-emulator")
    run_inside("inside_bucket.py", tmp_path)
