"""What can be checked of GPU runs without a GPU."""

import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import jax
import pytest
from absl import flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.runtime import hosts
from mixmatch_jax.runtime.sharding import compiler_options
from mixmatch_jax.training import compilation
from tests import processes


@pytest.mark.parametrize(
    ("backend", "count", "cached"), [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True)]
)
def test_several_gpu_processes_get_no_default_compilation_cache(
    monkeypatch, backend, count, cached
):
    joined, settings = [], {"jax_compilation_cache_dir": None}
    monkeypatch.setattr(hosts, "join_cluster", lambda *cluster: joined.append(cluster))
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: bool(joined))
    monkeypatch.setattr(jax, "process_count", lambda: count)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(type(jax.config), "values", settings)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(runtime, "release_memory_after_compiling", lambda: None)
    monkeypatch.setattr(runtime, "reuse_cuda_graphs", reuse := mock.Mock())
    runtime.HostFlags.define(values := flags.FlagValues(), [])
    values(["train", "--distributed"])
    runtime.HostFlags.parsed(values).start()
    assert (settings["jax_compilation_cache_dir"] is not None) == cached
    reuse.assert_not_called()


def test_xla_knows_the_flags_that_the_docs_give_for_repeatable_runs():
    page = (processes.ROOT / "docs/scaling.md").read_text()
    options = {
        name: int(value) if value else True
        for name, value in re.findall(r"--(xla_\w+)=?(\d?)", page)
    }
    assert "xla_gpu_exclude_nondeterministic_ops" in options
    lowered = jax.jit(lambda: 0).lower()
    lowered.compile(options)
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option"):
        lowered.compile({"xla_gpu_no_such_flag": 1})


def test_xla_knows_the_compiler_options_for_gpus():
    assert compiler_options("gpu")
    assert jax.jit(lambda: 1).lower().compile(compiler_options("gpu"))() == 1


def environment_for_cuda_graphs(monkeypatch, driver, given):
    monkeypatch.setattr(compilation, "_NVIDIA_DRIVER", driver)
    with mock.patch.dict(os.environ, given, clear=True):
        compilation.reuse_cuda_graphs()
        return dict(os.environ)


def test_jax_starts_with_the_settings_for_cuda_graphs_and_the_users_flags(monkeypatch, tmp_path):
    given = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    given["CUDA_VISIBLE_DEVICES"] = "0"
    found = environment_for_cuda_graphs(monkeypatch, tmp_path, given)
    if jax.__version_info__ < (0, 11, 2):
        assert found == given
    else:
        assert found["XLA_PYTHON_CLIENT_ALLOCATOR"] == "vmm" and "=SKIP_TEMP" in found["XLA_FLAGS"]
    command = [sys.executable, "-c", "import jax; print(len(jax.devices('cpu')))"]
    assert subprocess.check_output(command, env=os.environ | found) == b"3\n"


@pytest.mark.parametrize(
    ("driver", "given"),
    [
        ("absent", {}),
        ("", {"XLA_PYTHON_CLIENT_ALLOCATOR": "bfc"}),
        ("", {"XLA_FLAGS": "--xla_gpu_command_buffer_update_mode=ALWAYS_UPDATE"}),
    ],
)
def test_they_are_left_out_without_a_gpu_or_after_a_choice(monkeypatch, tmp_path, driver, given):
    monkeypatch.setattr(jax, "__version_info__", (0, 12, 1))
    given = given | {"CUDA_VISIBLE_DEVICES": "0"}
    assert environment_for_cuda_graphs(monkeypatch, tmp_path / driver, given) == given


@pytest.mark.parametrize(
    ("gpus", "given", "in_cluster", "fraction"),
    [
        (1, {}, False, "0.95"),
        (1, {}, True, None),
        (2, {}, False, None),
        (2, {"CUDA_VISIBLE_DEVICES": "1"}, False, "0.95"),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1"}, False, None),
        (1, {"CUDA_VISIBLE_DEVICES": ""}, False, None),
        (1, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"}, False, "0.4"),
    ],
)
def test_the_allocator_is_chosen_only_for_one_process_with_one_gpu(
    monkeypatch, tmp_path, gpus, given, in_cluster, fraction
):
    monkeypatch.setattr(jax, "__version_info__", (0, 12, 1))
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: in_cluster)
    for name in ("ctl", "-uvm", *range(gpus)):
        (tmp_path / f"nvidia{name}").touch()
    found = environment_for_cuda_graphs(monkeypatch, tmp_path / "nvidiactl", given)
    if fraction is None:
        assert found == given
    else:
        assert found["XLA_PYTHON_CLIENT_ALLOCATOR"] == "vmm"
        assert [value for name, value in found.items() if "MEM_FRACTION" in name] == [fraction]


@pytest.mark.exhaustive
@pytest.mark.parametrize("python", ["3.11", "3.12"])
def test_jax_and_pytorch_resolve_to_one_cuda(python):
    """Wheels for two CUDAs write the same files, such as libcudnn.so.9."""
    if not shutil.which("uv"):
        pytest.skip("the resolver is absent: pip install uv")
    command = ["uv", "pip", "compile", "pyproject.toml", "--extra=cuda", "--extra=torch", "--quiet"]
    command += [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_28"]
    resolved = subprocess.check_output(command, cwd=processes.ROOT, text=True)
    assert len(set(re.findall(r"(?m)^\S+-cu(?:da)?(\d+)\b", resolved))) == 1
