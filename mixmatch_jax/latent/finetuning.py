"""Fine-tuning GPT-2 on sentences, through the same loop as every other run."""

import dataclasses
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import migrations
from mixmatch_jax.batch import PADDING, Packed
from mixmatch_jax.config import OptimizerConfig, RunConfig
from mixmatch_jax.data.batching.batches import Sampler
from mixmatch_jax.data.batching.packing import assign_to_rows, packed_rows
from mixmatch_jax.data.readers.sentences import read_sentences
from mixmatch_jax.errors import require
from mixmatch_jax.latent.language import LanguageModel, framed_ids, perplexity
from mixmatch_jax.methods.base import Objective, Outcome
from mixmatch_jax.models.config import Compute
from mixmatch_jax.models.gpt2 import Gpt2, Gpt2Config
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.settings import Reasons
from mixmatch_jax.training.loop import Job, job_of_objective, run_job
from mixmatch_jax.training.records import run_folder, settings
from mixmatch_jax.training.records.inputs import InputRecord
from mixmatch_jax.weights.gpt2 import DEFAULT_GPT2, load_gpt2
from mixmatch_jax.weights.saved_model import SavedModel

_ROW_LENGTH = 128
_UNSTEERED = 0.2  # the fraction of sentences that keep it a plain language model too
_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.1, 1000

logger = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class TextConfig(RunConfig):
    """The settings of `finetune_gpt2`.

    The run keeps its last weights. The held-out text is only measured, and selects nothing.

    Attributes:
        text: the file to train on: NLVR's annotations, a table with a `sentence` column, or plain
            text with a sentence or paragraph on each line.
        held_out: a file to measure perplexity on. Unset, a tenth of `text`, up to 1,000 lines.
        epochs: how many passes to make over the text, unless `steps` is set.
        batch_size: rows of 128 tokens per step, each holding as many sentences as fit.
        init_from: the GPT-2 to start from: a Hub id, a Hugging Face folder or a model folder.
        steered: also teaches it to write each sentence from that sentence's bag of words, at which
            `interpolate` then starts its latent. The paper's fine-tuning lacks this.
    """

    text: str | None = None
    held_out: str | None = None
    epochs: float = 2.0
    batch_size: int = 4
    init_from: str | None = DEFAULT_GPT2
    steered: bool = True
    log_every: int = 10
    optimizer: OptimizerConfig = dataclasses.field(default_factory=lambda: OptimizerConfig(2e-4))

    def validate(self) -> None:
        RunConfig.validate(self)
        require(self.text, "There is nothing to train on; name a file with --config.text.")
        require(self.init_from, "init_from is empty; name a GPT-2, or leave it unset.")
        require(self.epochs > 0, "epochs must be above 0.")

    def unused(self) -> Reasons:
        return RunConfig.unused(self) | ({"epochs": "steps is set"} if self.steps else {})


@dataclasses.dataclass(frozen=True)
class NextToken(Objective):
    """The language-modelling loss: the mean cross-entropy of the tokens, with end-of-text."""

    steered: bool = False

    def loss(
        self,
        model: Gpt2,
        teacher: Gpt2,
        state: Any,
        batch: Packed,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        steering = _noisy_bags(model, batch, jax.random.fold_in(key, 1)) if self.steered else 0.0
        logits = model(batch, steering, key)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        return Outcome(jnp.mean(losses, where=batch.sentences != PADDING), state, {})


def _noisy_bags(model: Gpt2, text: Packed, key: PRNGKeyArray) -> Float[Array, "rows tokens width"]:
    """Each sentence's bag of words, mixed with up to half of that of its row's first sentence.

    So the model learns to write a sound sentence from the mixtures that `interpolate` gives it.
    """
    bags = jax.lax.stop_gradient(model.bags_of_words(text))
    draws = jax.random.uniform(key, (2, *text.ids.shape))
    mixing, keeping = jnp.take_along_axis(draws, text.sentences[None], -1)[..., None]
    return (bags + mixing / 2 * (bags[:, :1] - bags)) * (keeping > _UNSTEERED)


def finetune_gpt2(config: TextConfig, workdir: epath.PathLike) -> run_folder.Result:
    """Runs or resumes the fine-tuning in `workdir`, which `interpolate` then takes as a model."""
    config = settings.validated(config, workdir)
    with run_folder.claimed(workdir, config) as folder:
        sentences, held_out = _sentences(config)
        logger.info(f"{len(sentences):,} distinct sentences, and {len(held_out):,} held out.")

        def perplexity_of(source: epath.PathLike) -> float | None:
            return perplexity(LanguageModel(load_gpt2(source)).surprisals(held_out))

        model = load_gpt2(str(config.init_from))
        model = dataclasses.replace(
            model, config=dataclasses.replace(model.config, steered=config.steered)
        )
        inputs, digest = InputRecord(folder), migrations.text_digest(sentences, held_out)
        files = " or ".join(filter(None, (config.text, config.held_out)))
        inputs.check_equal("text.json", digest, f"the text has changed in {files}")
        inputs.check_start(config, model, Gpt2.blueprint(model.config))
        inputs.record(model)
        if result := run_folder.finished_result(folder):
            return result
        result = {
            "sentences": len(sentences),
            "held_out": len(held_out),
            "steps": run_job(_job(config, model, sentences), config, folder)["steps"],
            "perplexity_before": perplexity_of(str(config.init_from)),
            "perplexity_after": perplexity_of(folder),
        }
        run_folder.write_json(folder / run_folder.RESULT, result)
        return result


def _sentences(config: TextConfig) -> tuple[list[str], list[str]]:
    """The sentences to train on and those to hold out. No sentence is in both lists."""
    sentences = read_sentences(folders.as_path(str(config.text)))
    np.random.default_rng(config.seed).shuffle(sentences)
    if config.held_out:
        held_out = read_sentences(folders.as_path(config.held_out))
    else:
        held_out = sentences[: min(_MAX_HELD_OUT, max(1, int(_HELD_OUT_FRACTION * len(sentences))))]
    excluded = set(held_out)
    sentences = [sentence for sentence in sentences if sentence not in excluded]
    require(
        sentences,
        f"Every line of {config.text} is held out, which leaves none to train on; add more lines.",
    )
    return sentences, held_out


def _job(config: TextConfig, model: SavedModel[Gpt2Config], sentences: list[str]) -> Job:
    width, length = model.config.sizes.width, min(_ROW_LENGTH, model.config.max_positions)
    rows = assign_to_rows(framed_ids(model, sentences), length)
    sampler = Sampler(rows, config.batch_size, (config.seed,))
    compute = Compute(compute_dtype(config.precision, width), config.dropout, config.rematerialize)
    blueprint = Gpt2.blueprint(model.config, compute)
    steps = config.steps or max(1, round(config.epochs * len(rows) / config.batch_size))

    def batch(step: int, host: int, num_hosts: int) -> Packed:
        own = np.split(sampler.rows(step), num_hosts)[host]
        return packed_rows([rows[index] for index in own], length)

    objective = NextToken(config.steered)
    return job_of_objective(config, model, blueprint, objective, batch, steps=steps, width=width)
