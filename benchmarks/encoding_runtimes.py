"""transformers' SigLIP, exported to ONNX and run by ONNX Runtime or OpenVINO, on a CPU.

They are in the `peers` extra. OpenVINO's int8 is calibrated on the very rows that it is timed on.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from benchmarks import encoding_torch

os.environ["CI"] = "true"  # turns OpenVINO's telemetry off

Run = Callable[[np.ndarray], np.ndarray]


class _Pooled(torch.nn.Module):
    def __init__(self, tower: torch.nn.Module) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, inputs: Tensor) -> Tensor:
        return self.tower(inputs).pooler_output


class Siglip(encoding_torch.Siglip):
    """Each tower is exported for the shape of its first batch, which all others must have."""

    def __init__(self, name: str, dtype: str, runtime: str) -> None:
        super().__init__(name, "float32")
        self._load, self._dtype = RUNTIMES[runtime], dtype
        self._see, self._read = map(self._exported, (self._see, self._read))

    def _exported(self, tower: torch.nn.Module) -> Callable[[Tensor], SimpleNamespace]:
        loaded: list[Run] = []

        def run(inputs: Tensor) -> SimpleNamespace:
            if not loaded:
                with tempfile.TemporaryDirectory() as folder:
                    file = Path(folder, "tower.onnx")
                    torch.onnx.export(
                        _Pooled(tower).eval(), (inputs,), file, input_names=["inputs"], dynamo=False
                    )
                    loaded.append(self._load(file, self._dtype, [inputs.numpy()]))
            return SimpleNamespace(pooler_output=torch.from_numpy(loaded[0](inputs.numpy())))

        return run


def _onnxruntime(file: Path, dtype: str, _: Sequence[np.ndarray]) -> Run:
    import onnxruntime
    from onnxruntime import quantization

    if dtype == "int8":
        exact, file = file, file.with_stem("int8")
        quantization.quantize_dynamic(exact, file, ["MatMul", "Gemm"], per_channel=True)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {"inputs": inputs})[0]


def _openvino(file: Path, dtype: str, samples: Sequence[np.ndarray]) -> Run:
    """Whatever is not in int8 runs in bfloat16, where the CPU has it."""
    import nncf
    import openvino

    model = openvino.Core().read_model(file)
    if dtype == "int8":
        settings = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(samples)}
        model = nncf.quantize(model, nncf.Dataset(samples), **settings)
    compiled = openvino.compile_model(model, "CPU")
    return lambda inputs: compiled(inputs)[0]


RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino}
