"""Exports a model for the original LXMERT code or for transformers."""

import dataclasses

import numpy as np
from etils import epath

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.runtime import folders, outputs, staging
from mixmatch_jax.task import NLVR2_TASK
from mixmatch_jax.weights.forms import PytorchForm, form_of, pytorch_name
from mixmatch_jax.weights.hf_tokenizers import write_tokenizer
from mixmatch_jax.weights.mapping import log_names, swap_layout
from mixmatch_jax.weights.pytorch_files import write_pickle, write_safetensors
from mixmatch_jax.weights.saved_model import SavedModel

# An exported file looks just like one that the original code trained, so none is ever replaced.
_PICKLE = outputs.OutputKind("weights", recognizes=lambda path: False)


def checked_output(output: epath.PathLike) -> epath.Path:
    """The path to export to. Call it before loading the model, to refuse a bad path early."""
    path = folders.as_path(output)
    if path.suffix == ".pth":
        require(not path.exists(), f"{path} exists; delete it or choose another --output.")
        return folders.resolved(outputs.output_file(path, _PICKLE))
    require(
        path.suffix not in (".pt", ".bin", ".safetensors"),
        f"--output is {path.name}; name a .pth file for the original code, or a folder.",
    )
    return outputs.output_folder(path)


def to_pytorch(model: SavedModel[ModelConfig], output: epath.PathLike) -> None:
    """Writes a file for the original code if `output` ends in .pth, else a Hugging Face folder."""
    path, sizes = checked_output(output), model.config.architecture
    form = form_of(sizes.backbone)
    _require_counterpart(sizes, form)
    if folders.as_path(output).suffix == ".pth":
        require(form.has_pth, "A .pth file is for LXMERT; name a folder as --output.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_pickle(_original_tensors(model), path)
        return
    with staging.new_folder(path) as folder:
        write_safetensors(_tensors(model, {"encoder": ""}), folder / "model.safetensors")
        if model.tokenizer:
            write_tokenizer(model.tokenizer, folder)
        folders.write_json(folder / "config.json", _transformers_config(model.config, form))


def _require_counterpart(sizes: Architecture, form: PytorchForm) -> None:
    """Refuses an architecture that the PyTorch model cannot represent."""
    require(
        not sizes.co_attention,
        "PyTorch's LXMERT has no co_attention, so it cannot load this model; to export one, train "
        "it without model.co_attention.",
    )
    require(
        sizes.region_encoder == "transformer",
        f"PyTorch's models have no {sizes.region_encoder} layers, so they cannot load this model; "
        "to export one, train it with model.region_encoder=transformer.",
    )
    require(
        not sizes.across_images,
        "VisualBERT has no time embedding, so it cannot load this model; to export one, train it "
        "without model.across_images.",
    )
    require(
        not any(getattr(sizes, field) for field in form.lacks),
        "VisualBERT has no box_embeddings, language_layers or object_layers, "
        "so it cannot load this model; start from BERT converted with --nobox_embeddings.",
    )


def _original_tensors(model: SavedModel[ModelConfig]) -> Tensors:
    """The tensors, named as in `BEST.pth` for an NLVR2 classifier, else as in `model_LXRT.pth`."""
    if model.config.task == NLVR2_TASK:
        return _tensors(model, {"encoder": "lxrt_encoder.model.bert.", "head": ""})
    # The original's --loadLXMERT silently skips every name that lacks "module.".
    return _tensors(model, {"encoder": "module.bert."})


def _tensors(model: SavedModel[ModelConfig], prefixes: dict[str, str]) -> Tensors:
    """PyTorch's tensors for the parts ("encoder", "head") in `prefixes`, under those prefixes."""
    parts = {name: name.partition("/")[0] for name in model.weights}
    log_names("Left out, as this format has no place for it", set(parts.values()) - prefixes.keys())
    return {
        prefixes[part] + pytorch_name(model.config.architecture, name): np.ascontiguousarray(
            swap_layout(name, model.weights[name])
        )
        for name, part in parts.items()
        if part in prefixes
    }


def _transformers_config(config: ModelConfig, form: PytorchForm) -> dict[str, object]:
    sizes = config.architecture
    return {
        "vocab_size": config.vocab_size,
        "hidden_size": sizes.width,
        "num_attention_heads": sizes.num_heads,
        "intermediate_size": sizes.mlp_width,
        "max_position_embeddings": sizes.max_positions,
        "extractor": config.extractor and dataclasses.asdict(config.extractor),
        **form.identity,
        **{key: getattr(sizes, field) for field, key in form.layer_keys.items()},
        form.feature_key: config.feature_size,
    }
