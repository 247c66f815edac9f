"""Slurm's own daemons, as a cluster of one node whose two GPUs are only declared."""

import os
import re
import subprocess

import pytest

from tests import processes
from tests.pod import stateful_config
from tests.pod.runs import assert_identical, last_state
from tests.real_parts import daemons, held_config

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
# A requeued job waits for as long as this before it starts again.
AuthInfo=cred_expire=10
SchedulerParameters=sched_interval=2
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost CPUs=8 Gres=gpu:2
PartitionName=all Nodes=localhost Default=YES
"""
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


@pytest.fixture(scope="module", autouse=True)
def _cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    with (
        daemons.serving(["slurmctld", "-D"], 6817, folder / "slurmctld.log"),
        daemons.serving(["slurmd", "-D"], 6818, folder / "slurmd.log"),
    ):
        yield


class Job:
    """It makes no regular checkpoint, so any before the last step was saved on a signal."""

    def __init__(self, config, store, workdir, *options):
        self.workdir, self.log = workdir, workdir.with_suffix(".log")
        command = [processes.ROOT / "launch/slurm.sh", "--gpus-per-node=2", "--parsable", *options]
        command += [f"--output={self.log}", "--", "train", f"--workdir={workdir}"]
        command += [f"--config={config.__file__}:{store}", "--config.checkpoint_every=1000"]
        self.id = subprocess.check_output(command, text=True).strip()

    def field(self, name):
        shown = subprocess.check_output(["scontrol", "show", "job", self.id], text=True)
        return re.search(rf"\b{name}=(\S*)", shown)[1]

    def wait_until(self, condition):
        processes.wait_until(lambda: condition() or self.field("JobState") in ENDED, 1500, pause=1)

    def end(self):
        self.wait_until(lambda: False)
        print(self.log.read_text())
        return self.field("JobState"), int(self.field("Restarts"))


def test_a_job_saves_before_its_time_limit_and_ends_like_an_unbroken_one(store, tmp_path):
    unbroken = Job(stateful_config, store, tmp_path / "unbroken")
    assert unbroken.end() == ("COMPLETED", 0)
    job = Job(held_config, store, tmp_path / "run", "--time=5")
    state, restarts = job.end()
    assert state == "COMPLETED" and restarts
    assert job.field("NumTasks") == "2"
    assert job.log.read_text().count(f"Resuming at step {held_config.STEP} ") == 1
    assert_identical(job.workdir, unbroken.workdir)


def test_a_cancelled_job_saves_and_is_not_requeued(store, tmp_path):
    job = Job(held_config, store, tmp_path / "run")
    job.wait_until(lambda: processes.logged_steps(job.workdir) == held_config.STEP)
    subprocess.run(["scancel", job.id], check=True)
    assert job.end() == ("CANCELLED", 0)
    assert last_state(job.workdir)["step"] == held_config.STEP


def test_a_mistake_is_shown_and_not_requeued(tmp_path):
    job = Job(stateful_config, tmp_path / "no-store", tmp_path / "run")
    assert job.end() == ("FAILED", 0)
    assert "is not prepared data" in job.log.read_text()
