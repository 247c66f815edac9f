"""A model of ours to what the original LXMERT code and transformers load."""

import numpy as np
from etils import epath

from mixmatch_jax import folders
from mixmatch_jax.errors import require
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.weights.from_pytorch import report
from mixmatch_jax.weights.hf_tokenizers import write_tokenizer
from mixmatch_jax.weights.key_map import pytorch_name, swap_layout
from mixmatch_jax.weights.pytorch_files import Tensors, write_pickle, write_safetensors
from mixmatch_jax.weights.saved_model import SavedModel

_NLVR2 = Task(TRUTH_VALUES, num_images=2, ordered=True)


def to_pytorch(model: SavedModel, output: epath.PathLike) -> None:
    """A path ending in .pth gives the original code's file, any other a Hugging Face folder."""
    path = folders.as_path(output)
    if path.suffix == ".pth":
        require(not path.exists(), f"{path} exists; delete it or choose another --output.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_pickle(_original_tensors(model), path)
        return
    require(
        path.suffix not in (".pt", ".bin", ".safetensors"),
        f"--output is {path.name}; name a .pth file for the original code, or a folder.",
    )
    with folders.new_folder(path) as folder:
        write_safetensors(_tensors(model, {"encoder": ""}), folder / "model.safetensors")
        if model.tokenizer:
            write_tokenizer(model.tokenizer, folder)
        folders.write_json(folder / "config.json", _transformers_config(model))


def _original_tensors(model: SavedModel) -> Tensors:
    """As `BEST.pth` if the model has NLVR2's head, and otherwise as `model_LXRT.pth`."""
    if model.config.task == _NLVR2:
        return _tensors(model, {"encoder": "lxrt_encoder.model.bert.", "head": ""})
    # The original's --loadLXMERT silently skips every name that lacks "module.".
    return _tensors(model, {"encoder": "module.bert."})


def _tensors(model: SavedModel, prefixes: dict[str, str]) -> Tensors:
    """`prefixes` names the parts to write, each with what its tensors' names start with."""
    parts = {name: name.partition("/")[0] for name in model.weights}
    report("Left out, as this format has no place for it", set(parts.values()) - prefixes.keys())
    return {
        prefixes[part] + pytorch_name(name): np.ascontiguousarray(
            swap_layout(name, model.weights[name])
        )
        for name, part in parts.items()
        if part in prefixes
    }


def _transformers_config(model: SavedModel) -> dict[str, object]:
    sizes = model.config.architecture
    return {
        "model_type": "lxmert",
        "architectures": ["LxmertModel"],
        "vocab_size": model.config.vocab_size,
        "hidden_size": sizes.width,
        "num_attention_heads": sizes.num_heads,
        "intermediate_size": sizes.mlp_width,
        "l_layers": sizes.language_layers,
        "r_layers": sizes.object_layers,
        "x_layers": sizes.cross_layers,
        "max_position_embeddings": sizes.max_positions,
        "visual_feat_dim": model.config.feature_size,
    }
