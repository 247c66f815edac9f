"""The backbone that reads pre-trained towers' outputs, with a linear head on their vectors."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from tokenizers import Tokenizer

from mixmatch_jax.backbones.base import SIZES, TOWER_SIZES, Backbone, Model, Start
from mixmatch_jax.data.batching.loaders import NO_AUGMENTATION, Augmentation, TowerLoader
from mixmatch_jax.data.dataset import NO_IMAGE, Dataset, Example
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.languages import default_text_towers
from mixmatch_jax.data.features.questions import SENTENCE, asking
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Source, Towers
from mixmatch_jax.errors import require
from mixmatch_jax.heads.blocks import Block
from mixmatch_jax.heads.learning import learn
from mixmatch_jax.models.blueprint import Blueprint, Weights, without
from mixmatch_jax.models.config import (
    Architecture,
    BlockSpec,
    Compute,
    ModelConfig,
    require_same_features,
)
from mixmatch_jax.models.extractor import POOLED, Extractor, has_whole_picture
from mixmatch_jax.models.fusion import FUSION, PROJECTIONS, STANDARD, FusedTowers
from mixmatch_jax.models.tuned_towers import TUNED
from mixmatch_jax.models.two_towers import CENTER, TwoTowers, block_specs, center_of
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import (
    SavedTower,
    load_picture_tower,
    load_text_tower,
)

_SAMPLED_FOR_STATISTICS = 512
# The standard deviation of projected tokens. Layer norms cancel it, so a larger one only makes the
# projections change more slowly.
_PROJECTED_DEVIATION = 3.0

logger = logging.getLogger(__name__)


class TowersBackbone(Backbone):
    """Two towers, which may have adapters, fusion or fine-tuned layers."""

    learning_rate = 3e-4
    can_grow = True

    def settings(self, sizes: Architecture) -> frozenset[str]:
        tuned = sizes.tuned_picture_layers or sizes.tuned_text_layers
        optional = {
            "rematerialize": tuned or sizes.fusion,
            "data.max_tokens": sizes.fusion,
            "optimizer.tower_rate": tuned,
            "views.change_hue": sizes.tuned_picture_layers,
        }
        of_adapters = TOWER_SIZES | {"model.backbone", "model.cross_layers", "model.mlp_width"}
        own = SIZES - {"model.max_positions"} if sizes.fusion else of_adapters
        return own | {"text_towers"} | {name for name, is_read in optional.items() if is_read}

    def blueprint(self, config: ModelConfig, compute: Compute) -> Blueprint[Any]:
        module = TwoTowers if config.architecture.reads_only_vectors else FusedTowers
        return Blueprint(module(config, compute))

    def grows(self, saved: Architecture) -> bool:
        """A bare linear head can gain layers, since none changes its predictions until trained."""
        return saved.reads_only_vectors and not saved.cross_layers

    def starts_trained(self, sizes: Architecture) -> bool:
        return not sizes.reads_only_vectors

    def start(self, start: Start, data: Dataset, towers: Towers) -> Model:
        sizes = start.sizes
        require(
            start.precision != "bfloat16" or not sizes.reads_only_vectors,
            "A head on frozen vectors trains in float32; leave precision unset.",
        )
        require(
            not (start.saved and start.saved.config.fields),
            f"{start.name} reads further columns, which a store does not hold; start from a model "
            "with one column of text and no feature columns.",
        )
        specs = _specs(start, data, towers)
        require(
            not (sizes.tuned_picture_layers and any(s.question and s.question.grid for s in specs)),
            f"{start.name} reads the frozen picture tower's tokens, so that tower cannot be tuned; "
            "leave init_from or model.tuned_picture_layers unset.",
        )
        config = ModelConfig(sizes, 0, data.feature_size, data.task, data.extractor, specs)
        require(block_specs(config), f"{data.name} has no pictures, so name some text_towers.")
        if sizes.fusion:
            require(
                specs and data.task.num_images,
                f"Fusion joins pictures with words, and {data.name} lacks one of the two, or "
                "text_towers is empty; turn it off with --config.model.fusion=''.",
            )
            words = towers.text_tower(specs[-1].record).encoder.config.sizes.width
            config = dataclasses.replace(config, word_width=words)
        model = _with_tuned_towers(SavedModel(config, {}, None, start.max_tokens), data)
        if start.saved:
            model.weights.update(_carried_over(start.saved, model.config, data, str(start.name)))
        return model

    def weights_from_data(
        self, model: Model, data: Dataset, labeled: Sequence[Example], towers: Towers
    ) -> Weights:
        """The head, the vectors' centre and fusion's input statistics, if the model lacks them."""
        config, labels = model.config, [each.label for each in labeled]
        # A head on centred vectors would be slow to learn how common each class is.
        found: Weights = {"head/bias": data.task.prior_logits(labels)}
        if "head/kernel" not in model.weights and self.starts_trained(config.architecture):
            logger.info("Starting from the head that `fit` finds with the labelled examples.")
            found |= fitted_head(config, data, labeled, towers)
            model.weights.pop(CENTER, None)  # the head needs its own
        elif CENTER not in model.weights:
            vectors = _vectors(config, data, data.split("train"), towers)
            found[CENTER] = center_of(vectors, block_specs(config))
        if config.architecture.fusion and PROJECTIONS["words"] not in model.weights:
            found |= _token_statistics(config, data, towers)
        return found

    def inputs(
        self, model: Model, rows: Rows, towers: Towers, augmentation: Augmentation = NO_AUGMENTATION
    ) -> TowerLoader:
        return TowerLoader(rows, model, towers, augmentation)

    def tokenizers(self, model: Model, towers: Towers, name: str) -> dict[str, Tokenizer]:
        found = towers.tokenizers(model.config.frozen_sources)
        if model.config.tuned_text:
            found[model.config.sources[-1].record.name] = model.required_tokenizer()
        return found

    def reads_text(self, config: ModelConfig) -> bool:
        specs = (spec for spec in config.sources if spec.column is None)
        return any(not s.question or SENTENCE in s.question.prompt for s in specs)


def fitted_head(
    config: ModelConfig, data: Dataset, labeled: Sequence[Example], towers: Towers
) -> Weights:
    """The weights that `fit` finds for a linear head, from these examples alone."""
    vectors = _vectors(config, data, labeled, towers)
    blocks = named_blocks(towers.sources_of(config), vectors, data.task.classes, towers.cache)
    labels, groups = [each.label for each in labeled], [each.group for each in labeled]
    return dict(learn(blocks, labels, groups, data.task).weights)


def _vectors(
    config: ModelConfig, data: Dataset, examples: Sequence[Example], towers: Towers
) -> list[Float[np.ndarray, "rows width"]]:
    rows = Rows.of_store(examples, data)
    return [source.vectors(rows, towers.cache) for source in towers.sources_of(config)]


def named_blocks(
    sources: Sequence[Source],
    vectors: Sequence[Float[np.ndarray, "rows width"]],
    classes: Sequence[str],
    cache: VectorCache | None,
) -> list[Block]:
    """Each source's vectors, with those of the class names in the same space."""
    blocks = []
    for source, rows in zip(sources, vectors, strict=True):
        spec, of_names = source.spec, source.class_vectors(classes, cache) if classes else None
        blocks.append(Block(spec.kind, rows, of_names, spec.name, spec.normalized, spec.column))
    return blocks


def _specs(start: Start, data: Dataset, towers: Towers) -> tuple[BlockSpec, ...]:
    """The blocks after the pictures'. A cross-modal model may stand among the text towers."""
    sentences = [example.sentence for example in data.split("train") if example.sentence]
    if start.text_towers is None:
        if start.saved:
            return tuple(source.spec for source in towers.named(start.saved.config.sources))
        names = default_text_towers(sentences) if sentences else ()
        return tuple(towers.source(name).spec for name in names)
    # A recorded block may be a cross-modal model's, whose prompt needs no sentence.
    named = any(not isinstance(each, BlockSpec) for each in start.text_towers)
    require(sentences or not named, f"{data.name} has no text; leave text_towers unset.")
    specs: list[BlockSpec] = []
    for name in start.text_towers:
        if isinstance(name, BlockSpec):
            specs += [towers.named([name])[0].spec]
        elif not towers.names_cross_modal(name):
            specs += [towers.source(name).spec]
        else:
            require(data.task.num_images, f"{name} reads pictures, and {data.name} has none.")
            encoder, tower = towers.cross_modal(name), data.extractor
            is_frozen = not start.sizes.tuned_picture_layers
            is_own = tower and is_frozen and tower.fingerprint == encoder.picture_fingerprint
            grid = tower.grid if tower and is_own else None
            specs += encoder.specs(asking(sentences, data.task.classes), grid or POOLED)
    return tuple(specs)


def _with_tuned_towers(start: Model, dataset: Dataset) -> Model:
    """Loads the towers that are to be fine-tuned, and makes their weights part of the model."""
    config, sizes, tokenizer = start.config, start.config.architecture, None

    def add_tower(modality: str, tower: SavedTower, recorded: Extractor, layers: int) -> dict:
        """Returns the tower's config, for the model's own."""
        require(
            tower.checksums[0] == recorded.fingerprint,
            f"The data was prepared with {recorded}, whose weights have changed; prepare it again.",
        )
        require(
            layers <= tower.config.num_layers,
            f"model.tuned_{modality}_layers is {layers}, and {tower.name} has "
            f"{tower.config.num_layers}; use at most that, or -1 for the whole tower.",
        )
        for name, array in tower.model.weights.items():
            start.weights[f"{TUNED}{modality}/{name}"] = array
        return dataclasses.asdict(tower.config)

    if layers := sizes.tuned_picture_layers:
        extractor = dataset.extractor
        require(
            extractor and extractor.is_tower and not extractor.objects and dataset.pictures,
            f"{dataset.name} was not prepared from picture files with a picture tower, so there "
            "is none to fine-tune; leave model.tuned_picture_layers at 0.",
        )
        assert extractor
        picture = load_picture_tower(extractor)
        tuned = add_tower("picture", picture, extractor, layers)
        config = dataclasses.replace(config, tuned_picture=tuned)
    if layers := sizes.tuned_text_layers:
        require(config.sources, "There is no text tower; leave model.tuned_text_layers at 0.")
        last = config.sources[-1].record
        text = load_text_tower(last)
        config = dataclasses.replace(config, tuned_text=add_tower("text", text, last, layers))
        tokenizer = text.model.tokenizer
    return dataclasses.replace(start, config=config, tokenizer=tokenizer)


def _carried_over(saved: Model, new: ModelConfig, dataset: Dataset, name: str) -> Weights:
    """The saved weights, without the heads if the classes differ. `name` is for messages."""
    old = saved.config
    remedy = "prepare the data with the model's --extractor and --grid, or leave init_from unset"
    require_same_features(old, dataset, remedy)
    require(
        len(old.sources) == len(new.sources)
        and all(a.record.matches(b.record) for a, b in zip(old.sources, new.sources, strict=True)),
        f"text_towers are not those of {name}; leave them unset.",
    )
    assert old.task
    require(
        [each.width for each in block_specs(old)] == [each.width for each in block_specs(new)],
        f"{name} reads other pictures ({old.task}) than the data has ({dataset.task}); "
        "leave init_from unset.",
    )
    if (old.task.classes, old.task.kind) == (dataset.task.classes, dataset.task.kind):
        return saved.weights
    return without(saved.weights, ("head/", f"{FUSION}head/"))


def _token_statistics(
    config: ModelConfig, dataset: Dataset, towers: Towers
) -> dict[str, np.ndarray]:
    """Standardises fusion's inputs, and starts their projections at the principal components."""
    train = dataset.split("train")
    ids = _sample({name for each in train for name in each.images} - {NO_IMAGE})
    regions = dataset.images.read(np.array([dataset.image_rows[name] for name in ids]))
    first = 1 if has_whole_picture(dataset.extractor) else 0
    sentences = _sample({each.sentence for each in train})
    last = towers.text_tower(config.sources[-1].record).encoder
    samples = {
        "words": np.vstack(last.token_vectors(sentences, towers.cache)),
        "whole": regions.features[:, 0],
        "regions": regions.features[:, first:][regions.mask[:, first:]],
    }
    found: dict[str, np.ndarray] = {}
    for name, tokens in samples.items():
        mean, variance = tokens.mean(0, np.float32), tokens.var(0, np.float32)
        # Adding the mean variance keeps a nearly constant feature from being amplified.
        scale = (variance + variance.mean() + 1e-12) ** -0.5
        found |= {f"{STANDARD}{name}/mean": mean, f"{STANDARD}{name}/scale": scale}
        if name in PROJECTIONS:
            standardized = (tokens - mean) * scale
            found[PROJECTIONS[name]] = _components(standardized, config.architecture.width)
    return found


def _sample(names: set[str]) -> list[str]:
    """An evenly spaced subset, which is the same on every host."""
    return sorted(names)[:: 1 + len(names) // _SAMPLED_FOR_STATISTICS]


def _components(
    centered: Float[np.ndarray, "tokens inputs"], width: int
) -> Float[np.ndarray, "inputs width"]:
    """A projection onto the leading principal components, padded with zeros if they are too few."""
    variances, directions = np.linalg.eigh(centered.T @ centered / len(centered))
    leading = directions[:, ::-1][:, :width] / np.sqrt(variances[-width:].mean() + 1e-6)
    return np.pad(_PROJECTED_DEVIATION * leading, ((0, 0), (0, width - leading.shape[1])))
