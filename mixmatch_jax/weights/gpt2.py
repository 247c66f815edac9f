"""Reads GPT-2 from a Hugging Face checkpoint."""

import functools
import re

from etils import epath

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.gpt2 import EPSILON, Gpt2, Gpt2Config
from mixmatch_jax.models.towers.base import QKV, layer_key_map, require_settings, split_qkv
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.hf_tokenizers import read_tokenizer
from mixmatch_jax.weights.mapping import mapped_weights, name_in
from mixmatch_jax.weights.pytorch_files import Checkpoint, read_checkpoint, require_model_type
from mixmatch_jax.weights.saved_model import SavedModel, is_model_folder, load_model

DEFAULT_GPT2 = "openai-community/gpt2"

_SUPPORTED = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "layer_norm_epsilon": (EPSILON,),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "tie_word_embeddings": (True,),
}
_PROJECTIONS = [f"attn.c_attn.{part}" for part in QKV]
# Stored attention masks, and the output layer, which is a copy of the word embeddings.
_NOT_WEIGHTS = re.compile(r"\.attn\.(masked_)?bias$|^lm_head\.")
_MODULES = {
    "words": "wte",
    "positions": "wpe",
    **layer_key_map("h", "ln_1", *_PROJECTIONS, "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"),
    "norm": "ln_f",
}


def load_gpt2(source: epath.PathLike) -> SavedModel[Gpt2Config]:
    """Loads GPT-2 from a model folder, a Hugging Face folder or a Hub id."""
    if is_model_folder(folders.as_path(source)):
        return load_model(source, Gpt2Config)
    require_model_type(source, ["gpt2"])
    return gpt2_from(read_checkpoint(source))


def gpt2_from(checkpoint: Checkpoint) -> SavedModel[Gpt2Config]:
    settings, folder = checkpoint.config_and_folder()
    require_settings(settings, _SUPPORTED)
    width = settings.get("n_embd", 768)
    config = Gpt2Config(
        sizes=LayerSizes(width, settings.get("n_head", 12), settings.get("n_inner") or 4 * width),
        num_layers=settings.get("n_layer", 12),
        vocab_size=settings.get("vocab_size", 50_257),
        max_positions=settings.get("n_positions", 1024),
        end_of_text=settings.get("eos_token_id", 50_256),
    )
    config.sizes.validate()
    require(
        config.end_of_text in range(config.vocab_size),
        f"The eos_token_id is {config.end_of_text}, which is outside the vocabulary; correct it "
        f"in {folder / 'config.json'}.",
    )
    shapes = Gpt2.blueprint(config).shapes
    name_of = functools.partial(name_in, _MODULES)
    weights = mapped_weights(_as_linear_layers(checkpoint.tensors), shapes, name_of, folder)
    require(
        (folder / "tokenizer.json").exists()
        or all((folder / name).exists() for name in ("vocab.json", "merges.txt")),
        f"{folder} has no tokenizer.json, nor vocab.json and merges.txt; save its tokenizer there.",
    )
    tokenizer = read_tokenizer(folder)
    require(
        tokenizer.get_vocab_size() <= config.vocab_size,
        f"The tokenizer in {folder} has more tokens than the model; save the one it was made with.",
    )
    return SavedModel(config, weights, tokenizer)


def _as_linear_layers(tensors: Tensors) -> Tensors:
    """Rewrites GPT-2's `Conv1D` modules as ordinary linear layers.

    They store their weights transposed, and `c_attn` fuses the query, key and value.
    """
    plain: Tensors = {}
    for name, array in tensors.items():
        name = name.removeprefix("transformer.")
        array = array.T if ".c_" in name else array
        if ".c_attn." in name:
            plain |= split_qkv(name.replace("c_attn", "c_attn.{}"), array)
        elif not _NOT_WEIGHTS.search(name):
            plain[name] = array
    return plain
