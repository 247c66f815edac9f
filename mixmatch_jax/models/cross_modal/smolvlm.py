"""SmolVLM (Marafioti et al. 2025): SigLIP's layers, whose tokens a Llama decoder reads as words."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int
from PIL import Image
from tokenizers import Tokenizer

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Tensors, weight
from mixmatch_jax.models.cross_modal.base import (
    PACKED_TOKENS,
    Answered,
    Answers,
    Context,
    CrossModal,
    CrossModalConfig,
    Subject,
    Tokens,
    Tree,
    bucket,
)
from mixmatch_jax.models.layers import (
    Embedding,
    Heads,
    LayerNorm,
    PairBias,
    States,
    split_heads,
    weighted_values,
)
from mixmatch_jax.models.products import product
from mixmatch_jax.models.towers.base import Encoded, HubConfig, require_settings, run_stage
from mixmatch_jax.models.towers.clip import LAYERS
from mixmatch_jax.models.towers.picture import PROCESSORS, PictureConfig, PictureTower, Pixels
from mixmatch_jax.ops import Dropout

_START, _AROUND_PICTURE, _END = "<|im_start|>", "<fake_token_around_image>", "<end_of_utterance>"
_WHOLE_PICTURE = "<global-img>"


@dataclasses.dataclass(frozen=True)
class SmolVlmConfig(CrossModalConfig):
    """`key_heads` are shared by groups of query heads, and `theta` is the rotary base."""

    key_heads: int
    head_width: int
    theta: float


class Linear(nnx.Module):
    """A linear layer without a bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel = weight(inputs, outputs)

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        rows = inputs.reshape(-1, inputs.shape[-1])
        return product(rows, self.kernel[...]).reshape(*inputs.shape[:-1], -1)


@dataclasses.dataclass(frozen=True)
class TileConfig(PictureConfig):
    """A picture is read as one tile, as transformers does with `do_image_splitting=False`.

    Attributes:
        longest_edge: the size that a picture is scaled to, before it is squeezed into the tile.
        shuffle: the side of the square of patches that becomes one token.
    """

    longest_edge: int = 2048
    shuffle: int = 4

    def pixels(self, picture: Image.Image) -> Pixels:
        ratio, long = picture.width / picture.height, self.longest_edge
        short = int(long / ratio if ratio >= 1 else long * ratio)
        short = max(1, short + short % 2)
        size = (long, short) if ratio >= 1 else (short, long)
        return super().pixels(picture.resize(size, self.resample))


class SmolPictureTower(PictureTower):
    model_types = ("idefics3", "smolvlm")
    key_map: ClassVar[dict[str, str]] = LAYERS | {
        "patches": "embeddings.patch_embedding",
        "positions": "embeddings.position_embedding",
        "norm": "post_layernorm",
    }
    defaults: ClassVar[HubConfig] = {
        "hidden_size": 1152,
        "num_attention_heads": 16,
        "patch_size": 32,
        "layer_norm_eps": 1e-6,
        "hidden_act": "gelu_pytorch_tanh",
    }
    processor_defaults = PROCESSORS["ViT"] | {"resample": 1}

    def __init__(self, config: TileConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        assert config.projection_width
        width, self.shuffle = config.sizes.width, config.shuffle
        self.positions = Embedding(self.side**2, width, padded=False)
        self.norm = LayerNorm(width, config.epsilon)
        self.projection = Linear(width * self.shuffle**2, config.projection_width)

    def embed(self, pixels: Pixels) -> States:
        return self.embedded_patches(pixels) + self.positions.table[...]

    def finish(self, states: States) -> Encoded:
        batch, side = len(states), self.side // self.shuffle
        squares = self.norm(states).reshape(batch, side, self.shuffle, side, -1).swapaxes(2, 3)
        tokens = self.projection(squares.reshape(batch, side**2, -1).astype(self.dtype))
        return Encoded(tokens.mean(1), tokens)

    @classmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> TileConfig:
        tile = {"size": processor.get("max_image_size", {}).get("longest_edge", 364)}
        fields = vars(super().read_config(settings, processor | tile))
        return TileConfig(
            **fields | {"projection_width": settings["text_config"]["hidden_size"]},
            longest_edge=processor.get("size", {}).get("longest_edge", 4 * 364),
            shuffle=settings.get("scale_factor", 2),
        )


class _RmsNorm(nnx.Module):
    def __init__(self, config: SmolVlmConfig) -> None:
        self.epsilon, self.scale = config.epsilon, weight(config.sizes.width, mean=1.0)

    def __call__(self, states: States) -> States:
        mean_square = jnp.square(states).mean(-1, keepdims=True)
        return self.scale[...] * states * jax.lax.rsqrt(mean_square + self.epsilon)


class _Layer(nnx.Module):
    """Llama's layer. The residual sum stays in float32."""

    def __init__(self, config: SmolVlmConfig, dtype: str) -> None:
        width, mlp_width, depth = config.sizes.width, config.sizes.mlp_width, config.head_width
        self.heads, self.key_heads, self.dtype = config.sizes.num_heads, config.key_heads, dtype
        self.attention_norm, self.mlp_norm = _RmsNorm(config), _RmsNorm(config)
        self.query, self.output = (
            Linear(width, self.heads * depth),
            Linear(self.heads * depth, width),
        )
        self.key, self.value = (Linear(width, self.key_heads * depth) for _ in range(2))
        self.gate, self.up = Linear(width, mlp_width), Linear(width, mlp_width)
        self.down = Linear(mlp_width, width)

    def __call__(
        self, states: States, turns: Float[Array, "2 length half"], bias: PairBias
    ) -> States:
        normalized = self.attention_norm(states).astype(self.dtype)
        queries = _rotated(split_heads(self.query(normalized), self.heads), turns)
        keys = _rotated(split_heads(self.key(normalized), self.key_heads), turns)
        values = split_heads(self.value(normalized), self.key_heads)
        keys, values = (
            each.astype(self.dtype).repeat(self.heads // self.key_heads, -3)
            for each in (keys, values)
        )
        scores = product(queries.astype(self.dtype), keys, transposed=True)
        scores /= math.sqrt(queries.shape[-1])
        states += self.output(weighted_values(scores, bias, values, Dropout(0, None)))
        normalized = self.mlp_norm(states).astype(self.dtype)
        gated = jax.nn.silu(self.gate(normalized)) * self.up(normalized)
        return states + self.down(gated.astype(self.dtype))


def _rotated(heads: Heads, turns: Float[Array, "2 length half"]) -> Heads:
    """Applies rotary positions. `turns` has the cosine and the sine of each angle."""
    (cosine, sine), (left, right) = turns, jnp.split(heads, 2, -1)
    return jnp.concatenate([left * cosine - right * sine, right * cosine + left * sine], -1)


class _Head(nnx.Module):
    def __init__(self, config: SmolVlmConfig, dtype: str) -> None:
        self.norm, self.dtype = _RmsNorm(config), dtype
        self.output = Linear(config.sizes.width, config.vocab_size)

    def __call__(
        self, states: States, tokens: Int[Array, " tokens"]
    ) -> tuple[States, Float[Array, "length tokens"]]:
        """The normalised states, and the log-probability that each of these tokens comes next."""
        states = self.norm(states)
        logits = self.output(states.astype(self.dtype))
        return states, logits[:, tokens] - jax.nn.logsumexp(logits, -1, keepdims=True)


class SmolVlm(CrossModal):
    """A context is one picture's tokens."""

    model_types = ("idefics3", "smolvlm")
    prefixes = ("model.",)
    picture_tower = SmolPictureTower
    key_map: ClassVar[dict[str, str]] = {
        **{f"pictures/{a}": f"vision_model.{b}" for a, b in SmolPictureTower.key_map.items()},
        "pictures/projection": "connector.modality_projection.proj",
        "words": "text_model.embed_tokens",
        "layers/#/attention_norm": "text_model.layers.#.input_layernorm",
        "layers/#/mlp_norm": "text_model.layers.#.post_attention_layernorm",
        **{
            f"layers/#/{part}": f"text_model.layers.#.self_attn.{part[0]}_proj"
            for part in ("query", "key", "value", "output")
        },
        **{
            f"layers/#/{part}": f"text_model.layers.#.mlp.{part}_proj"
            for part in ("gate", "up", "down")
        },
        "head/norm": "text_model.norm",
        "head/output": "lm_head",
    }
    defaults: ClassVar[HubConfig] = {
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "intermediate_size": 11_008,
        "num_hidden_layers": 32,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "vocab_size": 32_000,
    }
    supported: ClassVar[dict[str, tuple]] = {
        "model_type": ("llama",),
        "hidden_act": ("silu",),
        "attention_bias": (False,),
        "mlp_bias": (False,),
    }
    temperature = 2.0
    wordings: ClassVar[dict[str, str]] = {
        "question": "{sentence}\nAnswer with a single word.",
        "yes or no": "{sentence}\nAnswer yes or no.",
        "statement": 'Is this true of the picture? "{sentence}"\nAnswer yes or no.',
    }

    def __init__(self, config: SmolVlmConfig, dtype: str) -> None:
        self.theta, self.head_width = config.theta, config.head_width
        assert isinstance(config.picture, TileConfig)
        self.pictures = SmolPictureTower(config.picture, dtype)
        self.words = Embedding(config.vocab_size, config.sizes.width, padded=False)
        self.layers = nnx.List(_Layer(config, dtype) for _ in range(config.num_layers))
        self.head = _Head(config, dtype)

    @staticmethod
    def subjects(pictures: tuple[str, ...], question: str) -> list[Subject]:
        return [Subject((each,)) for each in pictures]

    def contexts(
        self, tokenizer: Tokenizer, tokens: Context, questions: Sequence[str]
    ) -> Iterator[Context]:
        yield tokens

    def spellings(self, tokenizer: Tokenizer, answer: str) -> list[Tokens]:
        """It begins an answer with a capital, and may end it with a full stop."""
        words = _ids(tokenizer, f" {answer[:1].upper()}{answer[1:]}")
        return [words + _ids(tokenizer, "."), words + _marker(tokenizer, _END)]

    def answer(
        self,
        tokenizer: Tokenizer,
        questions: Sequence[str],
        contexts: Sequence[Sequence[Context]],
        answers: Answers,
    ) -> Iterator[Answered]:
        """The states are those before the answer, at three quarters of the depth and at the end."""
        pictures, around = np.stack(contexts[0]), _marker(tokenizer, _AROUND_PICTURE)
        opening = _marker(tokenizer, _START) + _ids(tokenizer, "User:")
        # Negative ids stand for the pictures' tokens.
        for places in -1 - np.arange(pictures[..., 0].size).reshape(len(pictures), -1):
            opening += [*around, *_marker(tokenizer, _WHOLE_PICTURE), *places.tolist(), *around]
        closing = _marker(tokenizer, _END) + _ids(tokenizer, "\nAssistant:")
        tree, nodes = Tree(), []
        for number, question in enumerate(questions, 1):
            asked = tree.add(opening + _ids(tokenizer, question) + closing)
            nodes.append([tree.add(prefix, asked) for prefix in answers.prefixes])
            if len(tree) - len(opening) >= PACKED_TOKENS or number == len(questions):
                yield from self._decoded(tree, np.array(nodes), np.vstack(contexts[0]), answers)
                tree, nodes = Tree(), []

    def _decoded(
        self,
        tree: Tree,
        nodes: Int[np.ndarray, "questions prefixes"],
        pictures: Context,
        answers: Answers,
    ) -> Iterator[Answered]:
        ids, positions, bias = tree.packed()
        exponents = np.arange(0, self.head_width, 2) / self.head_width
        angles = positions[:, None] / self.theta**exponents
        turns = np.array([np.cos(angles), np.sin(angles)], np.float32)
        states = run_stage(_embedded, self.words, ids, pictures)
        for depth, layer in enumerate(self.layers, 1):
            states = run_stage(_Layer.__call__, layer, states, turns, bias)
            if depth == max(1, 3 * len(self.layers) // 4):
                earlier = states
        read = np.asarray(states)[np.resize(nodes, bucket(nodes.size))]
        last, of_tokens = (
            np.asarray(each)[: nodes.size].reshape(*nodes.shape, each.shape[1])
            for each in run_stage(_Head.__call__, self.head, read, answers.tokens)
        )
        both = np.stack([np.asarray(earlier)[nodes[:, 0]], last[:, 0]], 1)
        return map(Answered, both, map(answers.log_probabilities, of_tokens))

    @staticmethod
    def operations(config: CrossModalConfig) -> tuple[float, float]:
        assert isinstance(config.picture, TileConfig)
        width, tokens = (
            config.sizes.width,
            config.picture.patches_per_side // config.picture.shuffle,
        )
        of_token = 6 * config.num_layers * width * (width + config.sizes.mlp_width)
        return (tokens**2 + 8) * of_token, of_token

    @classmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> SmolVlmConfig:
        own = cls.own_settings(settings)
        rotary = own.get("rope_parameters") or own.get("rope_scaling") or {}
        require_settings(rotary, {"rope_type": ("default",)})
        heads = own["num_attention_heads"]
        return SmolVlmConfig(
            **cls.common_fields(settings, processor, own["rms_norm_eps"]),
            key_heads=own.get("num_key_value_heads") or heads,
            head_width=own.get("head_dim") or own["hidden_size"] // heads,
            theta=float(rotary.get("rope_theta") or own.get("rope_theta", 10_000)),
        )

    @classmethod
    def check_tokenizer(cls, tokenizer: Tokenizer) -> None:
        require(
            all(
                tokenizer.token_to_id(each) is not None for each in (_START, _AROUND_PICTURE, _END)
            ),
            "The checkpoint's tokenizer lacks the special tokens of SmolVLM's chat; use a model "
            "such as HuggingFaceTB/SmolVLM-500M-Instruct.",
        )

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: SmolVlmConfig) -> Tensors:
        """A head that is tied to the embeddings is not saved."""
        return {"lm_head.weight": tensors["text_model.embed_tokens.weight"]} | tensors


def _embedded(words: Embedding, ids: Int[Array, " length"], pictures: States) -> States:
    return jnp.where(ids[:, None] < 0, pictures[-1 - ids], words(ids))


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False).ids


def _marker(tokenizer: Tokenizer, text: str) -> list[int]:
    """A special token. The largest SmolVLM has none for a whole picture, and spells it out."""
    found = tokenizer.token_to_id(text)
    return _ids(tokenizer, text) if found is None else [found]
