"""Pre-training on generated statements and counting questions."""

import logging
from collections.abc import Callable

import jax
import numpy as np
from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.config import DEFAULT_STEPS, PretrainConfig
from mixmatch_jax.data.generated.batches import CountingBatch, CountingBatches
from mixmatch_jax.data.generated.statements import Statements
from mixmatch_jax.data.sources import load_dataset
from mixmatch_jax.data.tokenization import word_tokenizer
from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Metrics
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.pretraining.counting import Counting, CountingClassifier
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.training import hosts, run_folder
from mixmatch_jax.training.loop import Job, Scores, fit
from mixmatch_jax.training.mesh import Layout
from mixmatch_jax.training.run_folder import Result
from mixmatch_jax.training.starting_point import completed_weights, compute_of, starting_model
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.saved_model import write_description

_HELD_OUT_EXAMPLES = 2048
_VOCABULARY_EXAMPLES = 20_000

logger = logging.getLogger(__name__)


def pretrain(config: PretrainConfig, workdir: epath.PathLike) -> Result:
    """Runs or resumes the config in `workdir`. Its dev scores are on generated statements."""
    config.validate()
    with run_folder.claimed(workdir, config) as folder:
        if result := run_folder.finished_result(folder):
            logger.info(f"{folder} is already finished.")
            return result
        statements = Statements(config.grammar, seed=f"train/{config.seed}")
        task = Task(TRUTH_VALUES, statements.grammar.num_images, ordered=False)
        model = starting_model(
            config, task, statements.feature_size, lambda: _tokenizer(config, statements)
        )
        require(
            model.config.architecture.max_positions >= statements.grammar.max_words + 2,
            f"The grammar needs model.max_positions of {statements.grammar.max_words + 2} or more.",
        )
        blueprint = CountingClassifier.blueprint(model.config, compute_of(config))
        layout = Layout(shard_state=config.shard_state)
        layout.require_divisible("batch_size", config.batch_size, config.optimizer.microbatches)
        tokenizer = model.required_tokenizer()
        held_out = CountingBatches(Statements(config.grammar, "dev"), tokenizer, config.batch_size)
        learner = Learner(
            blueprint=blueprint,
            objective=Counting(),
            optimizer=config.optimizer,
            steps=config.steps or DEFAULT_STEPS,
            width=model.config.architecture.width,
            num_classes=len(task.classes),
            seed=config.seed,
        )
        job = Job(
            learner=learner,
            layout=layout,
            initial_weights=lambda: completed_weights(model, blueprint, config.seed),
            batches=CountingBatches(statements, tokenizer, config.batch_size),
            examples_per_step=config.batch_size,
            evaluate=_held_out_scorer(held_out, blueprint, layout),
        )
        if hosts.is_primary():
            write_description(model, folder)
        result = {"data": "generated", **fit(job, config, folder)}
        run_folder.write_json(folder / run_folder.RESULT, result)
        return result


def _tokenizer(config: PretrainConfig, statements: Statements) -> Tokenizer:
    """Knows the generator's words, and the train sentences' for fine-tuning to learn."""
    sentences = [drawn.sentence for drawn in statements.draw(_VOCABULARY_EXAMPLES, index=-1)]
    sentences += [example.sentence for example in load_dataset(config.data.path).split("train")]
    return word_tokenizer(sentences)


def _held_out_scorer(
    batches: CountingBatches, blueprint: Blueprint, layout: Layout
) -> Callable[[Weights], Scores]:
    @layout.jit
    def measure(weights: Weights, batch: CountingBatch) -> Metrics:
        model = blueprint.bind(layout.gathered(weights))
        return Counting().loss(model, model, {}, batch, jax.numpy.ones(()), None).metrics

    def score(weights: Weights) -> Scores:
        each = []
        for index in range(max(1, _HELD_OUT_EXAMPLES // batches.batch_size)):
            rows = batches(index, jax.process_index(), jax.process_count())
            each.append(jax.device_get(measure(weights, layout.put_batch(rows))))
        return jax.tree.map(lambda *values: float(np.mean(values)), *each)

    return score
