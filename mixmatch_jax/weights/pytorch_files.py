"""Reads and writes PyTorch checkpoints. Only pickles need torch; safetensors files do not."""

from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.hub import Repository


class Checkpoint(NamedTuple):
    """A PyTorch checkpoint's tensors, with the content of its config.json if it has one.

    `folder` is where to look for a Hugging Face tokenizer or image processor.
    """

    tensors: Tensors
    config: dict[str, Any]
    folder: epath.Path | None

    def config_and_folder(self) -> tuple[dict[str, Any], epath.Path]:
        """The config and the folder, for a family that cannot be converted without them."""
        if not (self.config and self.folder):
            raise UserError(
                "The weights have no config.json; name a Hugging Face folder or Hub id."
            )
        return self.config, self.folder


def read_checkpoint(source: epath.PathLike) -> Checkpoint:
    """Reads a checkpoint from a file, a Hugging Face folder or a Hub id."""
    path = folders.as_path(source)
    if not folders.is_remote(source) and path.exists() and not path.is_dir():
        files, folder = [path], path.parent
        # The original LXMERT code writes no config, so one beside its file would be unrelated.
        if path.suffix in (".pth", ".pt"):
            return Checkpoint(read_tensors(files), {}, None)
    else:
        repository = Repository.named(source)
        files, folder = repository.weight_files(), repository.folder
    config = folder / "config.json"
    settings = folders.read_json(config) if config.exists() else {}
    return Checkpoint(read_tensors(files), settings, folder)


def read_tensors(files: list[epath.Path], wanted: Callable[[str], bool] = bool) -> Tensors:
    """The tensors of all the files as float32, keeping those whose names `wanted` accepts."""
    return {name: array for file in files for name, array in _read_tensors(file, wanted).items()}


def _read_tensors(path: epath.Path, wanted: Callable[[str], bool]) -> Tensors:
    if path.suffix == ".safetensors":
        try:
            with safetensors.safe_open(path, "numpy") as opened:
                arrays = {name: opened.get_tensor(name) for name in filter(wanted, opened.keys())}
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}); download it again.") from error
        return {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}

    torch = _torch(f"Reading {path.name}")
    with path.open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can fail in any way
            raise UserError(
                f"{path} is damaged, or holds more than tensors and is not safe to load "
                f"({type(error).__name__}); use a complete file saved from a state_dict()."
            ) from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    require(isinstance(content, Mapping), f"{path} holds no state_dict(); save one from the model.")
    return {
        str(name): value.detach().float().numpy()
        for name, value in content.items()
        if isinstance(value, torch.Tensor) and wanted(str(name))
    }


def write_pickle(tensors: Tensors, path: epath.Path) -> None:
    torch = _torch(f"Writing {path.name}")
    with folders.replacing(path) as draft, draft.open("wb") as file:
        torch.save({name: torch.tensor(array) for name, array in tensors.items()}, file)


def write_safetensors(tensors: Tensors, path: epath.Path) -> None:
    path.write_bytes(safetensors.numpy.save(tensors, metadata={"format": "pt"}))


def _torch(purpose: str) -> ModuleType:
    """Imports torch, which is optional. `purpose` says in the error what needed it."""
    try:
        import torch
    except ImportError as error:
        raise UserError(f"{purpose} needs PyTorch; run `pip install torch`.") from error
    return torch


def require_model_type(source: epath.PathLike, usable: Collection[str]) -> None:
    """Refuses a Hub id whose `model_type` is not among `usable`, before its weights download.

    A local source passes, since it needs no download and its tensors are checked when it is read.
    """
    if folders.is_remote(source) or folders.as_path(source).exists():
        return
    found = Repository.named(source).settings("config.json").get("model_type")
    require(
        found is None or found in usable,
        f"{source} is a {found!r} model; name a model of one of these types: {', '.join(usable)}.",
    )
