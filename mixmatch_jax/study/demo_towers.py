"""Two small towers with random weights, which spare the demo a download.

They know nothing about shapes or words. A random map roughly keeps the distances between its
inputs, so what is alike still gets similar vectors.
"""

import numpy as np
import safetensors.numpy
from etils import epath

from mixmatch_jax.data.batching.tokenization import word_tokenizer
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.towers.picture import PictureConfig
from mixmatch_jax.models.towers.vit import VitTower
from mixmatch_jax.runtime import folders
from mixmatch_jax.study.demo_table import COMMON_WORDS, PICTURE_SIDE, TELLING_WORDS
from mixmatch_jax.weights.saved_model import SavedModel, write_model

_PICTURE_WIDTH = 256
_TEXT_WIDTH = 128
_MAX_TOKENS = 32


def write_picture_tower(folder: epath.Path, seed: int) -> None:
    """Writes a ViT of one layer, which reads a whole picture as a single patch."""
    config = PictureConfig(
        LayerSizes(_PICTURE_WIDTH, num_heads=1, mlp_width=_PICTURE_WIDTH),
        num_layers=1,
        image_size=PICTURE_SIDE,
        patch_size=PICTURE_SIDE,
        epsilon=1e-12,
        mean=[0.5] * 3,
        std=[0.5] * 3,
    )
    weights = VitTower.blueprint(config).initial_weights(seed)
    write_model(SavedModel(config, weights, tokenizer=None), folder)


def write_text_tower(folder: epath.Path, seed: int) -> None:
    """Writes a BERT without layers in Hugging Face's format. It averages random word vectors."""
    tokenizer = word_tokenizer([COMMON_WORDS, *TELLING_WORDS.values()], min_count=1)
    words = np.random.default_rng(seed).normal(size=(tokenizer.get_vocab_size(), _TEXT_WIDTH))
    embeddings = {
        "word_embeddings.weight": words,
        "position_embeddings.weight": np.zeros((_MAX_TOKENS, _TEXT_WIDTH)),
        "token_type_embeddings.weight": np.zeros((2, _TEXT_WIDTH)),
        "LayerNorm.weight": np.ones(_TEXT_WIDTH),
        "LayerNorm.bias": np.zeros(_TEXT_WIDTH),
    }
    tensors = {f"embeddings.{name}": array.astype(np.float32) for name, array in embeddings.items()}
    config = {
        "model_type": "bert",
        "vocab_size": len(words),
        "hidden_size": _TEXT_WIDTH,
        "num_attention_heads": 1,
        "num_hidden_layers": 0,
        "max_position_embeddings": _MAX_TOKENS,
    }
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors))
    folders.write_text(folder / "tokenizer.json", tokenizer.to_str())
    folders.write_json(folder / "config.json", config)
