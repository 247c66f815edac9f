"""BLIP with the top layers of its question encoder fine-tuned, in full or through LoRA.

It is fusion whose layers are pre-trained. The linear head reads frozen BLIP's states and answers,
and the paper's head reads the tuned layers' first token for each picture. The logits are their sum,
but in training the first gives only its bias. The layers below the tuned ones are not part of the
model, as the loader gives their output.
"""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax.batch import TowerInputs
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.classifier import Head
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.cross_modal.blip import BlipConfig, BlipLayer
from mixmatch_jax.models.fusion import FusedEmbeddings, FusedTowers
from mixmatch_jax.models.interface import Embeddings, Features, Logits
from mixmatch_jax.models.layers import Dense, MaskBias, States, mask_bias, run_layer, split_heads
from mixmatch_jax.models.products import product
from mixmatch_jax.models.two_towers import TwoTowers
from mixmatch_jax.ops import Dropout

_LORA = ("/down", "/up")


class _LowRankDense(Dense):
    """A frozen linear layer plus a low-rank update that starts at zero (LoRA, Hu et al. 2022)."""

    def __init__(self, frozen: Dense, rank: int) -> None:
        inputs, outputs = frozen.kernel.shape
        self.kernel, self.bias = frozen.kernel, frozen.bias
        self.down, self.up = weight(inputs, rank, std=inputs**-0.5), weight(rank, outputs)

    def weights(self) -> tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]:
        kernel, bias = jax.lax.stop_gradient(super().weights())
        return kernel + product(self.down[...], self.up[...]), bias


class _TunedLayer(BlipLayer):
    def __init__(self, config: BlipConfig, rank: int) -> None:
        super().__init__(config)
        for block in (self.attention, self.cross, self.feed_forward) if rank else ():
            for name, part in list(vars(block).items()):
                if isinstance(part, Dense):
                    setattr(block, name, _LowRankDense(part, rank))

    def __call__(  # type: ignore[override]
        self,
        words: States,
        word_bias: MaskBias,
        regions: States,
        region_bias: MaskBias,
        dropout: Dropout,
        *,
        first_only: bool = False,
    ) -> States:
        """With `first_only`, computes only the first word, which attends to all of them."""
        words = self.attention(words[:, :1] if first_only else words, words, word_bias, dropout)
        attended = self._attend(words, regions, region_bias, dropout)
        words = self.cross.norm(words + dropout(self.cross.output(attended)))
        return self.feed_forward(words, dropout)

    def _attend(self, words: States, regions: States, bias: MaskBias, dropout: Dropout) -> States:
        """Cross-attention that never projects the regions, as they far outnumber the words.

        The key projection is applied to the queries instead, and the value projection to the
        weighted means. The keys' bias cancels in the softmax.
        """
        cross, (pairs, length, width) = self.cross, words.shape
        heads = cross.num_heads

        def by_head(states: States) -> Float[Array, "heads rows depth"]:
            return split_heads(states.reshape(-1, states.shape[-1]), heads)

        (keys, _), (values, value_bias) = cross.key.weights(), cross.value.weights()
        queries = by_head(cross.query(words))
        probes = product(queries, by_head(keys), transposed=True, dtype=words.dtype)
        probes = probes.swapaxes(0, 1).reshape(pairs, length * heads, -1)
        scores = product(probes, regions, transposed=True) / math.sqrt(width // heads)
        chances = dropout(jax.nn.softmax(scores + bias[:, None]))
        means = product(chances.astype(words.dtype), regions, dtype=words.dtype)
        attended = product(by_head(means.reshape(pairs * length, -1)), by_head(values))
        # After dropout, the chances no longer sum to 1.
        totals = chances.sum(-1).reshape(-1, heads).T[..., None]
        attended += totals * by_head(value_bias)
        return attended.swapaxes(0, 1).reshape(words.shape).astype(words.dtype)


class _TopLayers(nnx.Module):
    """The tuned layers, and a head whose logits start at zero."""

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        assert config.task and config.tuned_cross
        sizes, blip = config.architecture, BlipConfig.from_json(config.tuned_cross)
        self.task, self.compute, self.rank = config.task, compute, sizes.lora_rank
        self.cross = nnx.List(_TunedLayer(blip, self.rank) for _ in range(sizes.cross_layers))
        pooled = sizes.width * (self.task.num_images if self.task.ordered else 1)
        self.head = Head(pooled, len(self.task.classes), width=sizes.width, at_zero=True)

    def encode(self, embeddings: Embeddings, key: PRNGKeyArray | None = None) -> Features:
        """The first word's last state for each picture, or zeros if either input is missing."""
        dropout = Dropout.from_key(self.compute.dropout, key)
        words, word_mask, regions, region_mask = (
            jax.lax.collapse(each, 0, 2) for each in embeddings[:4]
        )
        for layer in self.cross:
            words = run_layer(
                layer,
                *(words, mask_bias(word_mask), regions, mask_bias(region_mask), dropout.fork()),
                first_only=layer is self.cross[-1],
                rematerialize=self.compute.rematerialize,
            )
        pooled = words[:, 0] * (word_mask.max(-1) * region_mask.max(-1))[:, None]
        return pooled.reshape(*embeddings.regions.shape[:2], -1)

    def classify(self, features: Features) -> Logits:
        return self.head(jax.lax.collapse(features, 1))

    def trains(self, name: str) -> bool:
        return not self.rank or name.startswith("head/") or name.endswith(_LORA)

    def layers_above(self, name: str) -> int:
        part, index = name.split("/")[:2]
        return len(self.cross) - int(index) if part == "cross" else 0


class TunedBlip(FusedTowers):
    """The `Model`. Its embeddings are the inputs of the lowest tuned layer."""

    trains_without_frozen_head = True
    """So a method must not take its guesses from the pass that it trains."""

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        super().__init__(config, compute)
        self.fusion = nnx.data(_TopLayers(config, compute))  # type: ignore[assignment]
        self.width, self.dtype = config.architecture.width, compute.dtype

    def embed(self, inputs: TowerInputs, key: PRNGKeyArray | None = None) -> FusedEmbeddings:  # type: ignore[override]
        inputs = self.towers(inputs)
        words = jnp.asarray(inputs.words, self.dtype).swapaxes(1, 2)
        tokens = Embeddings(
            words=words,
            word_mask=jnp.broadcast_to(inputs.word_mask[:, None], words.shape[:3]).astype("f"),
            regions=jnp.asarray(inputs.pictures, self.dtype),
            region_mask=jnp.asarray(inputs.region_mask, jnp.float32),
        )
        vectors = TwoTowers.embed(self, inputs.vectors)
        # The frozen head already fits the labelled rows, which would leave little to learn.
        return FusedEmbeddings(vectors if key is None else jnp.zeros_like(vectors), tokens)
