"""Where two towers start: the towers that they read or fine-tune, and their first head."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.dataset import NO_IMAGE, Dataset, Example
from mixmatch_jax.data.encoders import DEFAULT_TEXT_TOWERS, TextEncoder
from mixmatch_jax.data.label_split import LabelSplit
from mixmatch_jax.data.pools import TowerPool
from mixmatch_jax.data.row_encoder import RowEncoder
from mixmatch_jax.data.rows import row_digest
from mixmatch_jax.data.sentence_vectors import TextTowers
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.few_labels.fitting import named_blocks
from mixmatch_jax.few_labels.learning import learn
from mixmatch_jax.inference.loading import LABELED_ROWS
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.config import ModelConfig, require_same_features
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.models.fusion import FUSION, PROJECTIONS, STANDARD
from mixmatch_jax.models.tuned_towers import TUNED
from mixmatch_jax.models.two_towers import CENTER, block_widths, center_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import SavedTower, load_picture_tower, load_text_tower

logger = logging.getLogger(__name__)

_SAMPLED_FOR_STATISTICS = 512
_PROJECTED_DEVIATION = 3.0  # layers normalise it away, so this only slows the projections' change

Start = SavedModel[ModelConfig]


def starting_towers(
    config: TrainConfig, saved: Start | None, dataset: Dataset, towers: TextTowers
) -> Start:
    """With the weights of `saved` that carry over, and those of the towers to be fine-tuned."""
    sizes = saved.config.architecture if saved else config.model
    require(
        config.precision != "bfloat16" or not sizes.reads_only_vectors,
        "A head on frozen vectors trains in float32; leave precision unset.",
    )
    texts = _text_towers(config, saved, dataset, towers)
    described = ModelConfig(
        architecture=sizes,
        vocab_size=0,
        feature_size=dataset.feature_size,
        task=dataset.task,
        extractor=dataset.extractor,
        text_towers=tuple(encoder.extractor for encoder in texts),
        text_widths=tuple(encoder.width for encoder in texts),
        word_width=texts[-1].config.sizes.width if texts and sizes.fusion else 0,
    )
    require(block_widths(described), f"{dataset.name} has no pictures, so name some text_towers.")
    require(
        not sizes.fusion or (texts and dataset.task.num_images),
        f"Fusion joins pictures with words, and {dataset.name} lacks one of the two, or "
        "text_towers is empty; turn it off with --config.model.fusion=''.",
    )
    start = _with_tuned_towers(SavedModel(described, {}, None, config.data.max_tokens), dataset)
    if saved:
        start.weights.update(_carried_over(saved, start.config, dataset, str(config.init_from)))
    return start


def _text_towers(
    config: TrainConfig, saved: Start | None, dataset: Dataset, towers: TextTowers
) -> list[TextEncoder]:
    has_text = any(example.sentence for example in dataset.split("train"))
    if config.text_towers is None:
        sources = saved.config.text_towers if saved else DEFAULT_TEXT_TOWERS * has_text
        return [towers[source] for source in sources]
    encoders = [towers[name.strip()] for name in config.text_towers.split(",") if name.strip()]
    require(has_text or not encoders, f"{dataset.name} has no text; leave text_towers unset.")
    return encoders


def _with_tuned_towers(start: Start, dataset: Dataset) -> Start:
    config, sizes, tokenizer = start.config, start.config.architecture, None

    def taken(side: str, tower: SavedTower, recorded: Extractor, layers: int) -> dict:
        require(
            tower.model.fingerprint() == recorded.fingerprint,
            f"The data was prepared with {recorded}, whose weights have changed; prepare it again.",
        )
        require(
            layers <= tower.config.num_layers,
            f"model.tuned_{side}_layers is {layers}, and {tower.name} has "
            f"{tower.config.num_layers}; use at most that, or -1 for the whole tower.",
        )
        start.weights.update({f"{TUNED}{side}/{k}": v for k, v in tower.model.weights.items()})
        return dataclasses.asdict(tower.config)

    if layers := sizes.tuned_picture_layers:
        own = dataset.extractor
        require(
            own and own.is_tower and not own.objects and dataset.pictures,
            f"{dataset.name} was not prepared from picture files with a picture tower, so there "
            "is none to fine-tune; leave model.tuned_picture_layers at 0.",
        )
        assert own
        picture = load_picture_tower(own.name, own.revision)
        config = dataclasses.replace(config, tuned_picture=taken("picture", picture, own, layers))
    if layers := sizes.tuned_text_layers:
        require(config.text_towers, "There is no text tower; leave model.tuned_text_layers at 0.")
        last = config.text_towers[-1]
        text = load_text_tower(last.name, last.revision)
        config = dataclasses.replace(config, tuned_text=taken("text", text, last, layers))
        tokenizer = text.model.tokenizer
    return dataclasses.replace(start, config=config, tokenizer=tokenizer)


def _carried_over(saved: Start, new: ModelConfig, dataset: Dataset, name: str) -> Weights:
    old, own = saved.config, dataset.extractor
    if old.extractor and old.extractor.grid == POOLED and own and own.whole_picture:
        require(
            old.feature_size == new.feature_size,
            f"The grid is wider than the pooled vectors of {name}; leave init_from unset, and the "
            "run fits a head itself.",
        )
        # Those vectors are the data's first regions.
        old = dataclasses.replace(old, extractor=dataclasses.replace(old.extractor, grid=own.grid))
    require_same_features(old, dataset, "prepare the data with the model's --extractor")
    require(
        len(old.text_towers) == len(new.text_towers)
        and all(map(Extractor.matches, old.text_towers, new.text_towers)),
        f"text_towers are not those of {name}; leave them unset.",
    )
    assert old.task
    require(
        block_widths(old) == block_widths(new),
        f"{name} reads other pictures ({old.task}) than the data has ({dataset.task}); "
        "leave init_from unset.",
    )
    if (old.task.classes, old.task.kind) == (dataset.task.classes, dataset.task.kind):
        return saved.weights
    heads = ("head/", f"{FUSION}head/")
    return {key: array for key, array in saved.weights.items() if not key.startswith(heads)}


def require_unseen_labels(init_from: str, dataset: Dataset, split: LabelSplit) -> None:
    """A start from `fit` must not know the labels that this run scores on or withholds."""
    if not (record := folders.as_path(init_from) / LABELED_ROWS).exists():
        return

    def digest(example: Example) -> str:
        present = tuple(filter(None, example.images))
        return row_digest(example.sentence, example.images if dataset.task.ordered else present)

    seen = set(folders.read_json(record)["rows"]) - set(map(digest, split.labeled))
    for name, examples in dataset.splits.items():
        leaked = [each.id for each in examples if each.label is not None and digest(each) in seen]
        kind = "withheld" if name == "train" else name
        require(
            not leaked,
            f"{init_from} was fitted on {len(leaked):,} {kind} rows ({some_of(leaked)}), which "
            "would flatter the scores; leave init_from unset, or fit it on this run's labelled "
            "rows only, as with a split column that marks the others dev or test.",
        )


def weights_from_data(
    model: Start, dataset: Dataset, labeled: Sequence[Example], towers: TextTowers
) -> Weights:
    """The weights that two towers lack, and take from the train split and not from chance."""
    sizes, found = model.config.architecture, dict[str, np.ndarray]()
    if "head/kernel" not in model.weights and not sizes.reads_only_vectors:
        logger.info("Starting from the head that `fit` finds with the labelled examples.")
        found |= _fitted_head(model, dataset, labeled, towers)
    elif CENTER not in model.weights:
        vectors = _frozen_vectors(model, dataset, dataset.split("train"), towers)
        found[CENTER] = np.asarray(center_of(vectors, block_widths(model.config)))
    if sizes.fusion and PROJECTIONS["words"] not in model.weights:
        found |= _token_statistics(model.config, dataset, towers)
    return dict(found)


def _frozen_vectors(
    model: Start, dataset: Dataset, examples: Sequence[Example], towers: TextTowers
) -> np.ndarray:
    sizes = dataclasses.replace(
        model.config.architecture, fusion=None, tuned_picture_layers=0, tuned_text_layers=0
    )
    config = dataclasses.replace(
        model.config, architecture=sizes, tuned_picture=None, tuned_text=None
    )
    texts = [towers[tower] for tower in config.text_towers]
    pool = TowerPool(examples, dataset, SavedModel(config, {}, None), texts)
    return pool.inputs(np.arange(len(pool)), length=1)


def _fitted_head(
    model: Start, dataset: Dataset, labeled: Sequence[Example], towers: TextTowers
) -> dict[str, np.ndarray]:
    config, own = model.config, dataset.extractor
    ends = np.cumsum(block_widths(config))[:-1]
    vectors = np.split(_frozen_vectors(model, dataset, labeled, towers), ends, axis=1)
    pictures = towers.picture(own) if own and own.is_tower and not own.objects else None
    encoder = RowEncoder(pictures, [towers[tower] for tower in config.text_towers])
    blocks = named_blocks(encoder, vectors, dataset.task.classes, towers.cache)
    for index, block in enumerate(blocks):
        if block.names is not None:  # as CLIP's pooled vector is, beside its wider grid
            zeros = (0, 0), (0, block.vectors.shape[1] - block.names.shape[1])
            blocks[index] = dataclasses.replace(block, names=np.pad(block.names, zeros))
    groups = np.unique(np.array([each.group for each in labeled], object), return_inverse=True)[1]
    return dict(learn(blocks, [each.label for each in labeled], groups, dataset.task).weights)


def _token_statistics(
    config: ModelConfig, dataset: Dataset, towers: TextTowers
) -> dict[str, np.ndarray]:
    """Standardises fusion's inputs, and starts their projections at the principal components."""
    train = dataset.split("train")
    ids = _sample({name for each in train for name in each.images} - {NO_IMAGE})
    regions = dataset.images.read(np.array([dataset.image_rows[name] for name in ids]))
    whole = int(bool(dataset.extractor and dataset.extractor.whole_picture))
    sentences = _sample({each.sentence for each in train})
    samples = {
        "words": np.vstack(towers[config.text_towers[-1]].token_vectors(sentences, towers.cache)),
        "whole": regions.features[:, 0],
        "regions": regions.features[:, whole:][regions.mask[:, whole:]],
    }
    found: dict[str, np.ndarray] = {}
    for name, tokens in samples.items():
        mean, variance = tokens.mean(0, np.float32), tokens.var(0, np.float32)
        # The typical variance keeps a feature that hardly varies from being blown up.
        scale = (variance + variance.mean() + 1e-12) ** -0.5
        found |= {f"{STANDARD}{name}/mean": mean, f"{STANDARD}{name}/scale": scale}
        if name in PROJECTIONS:
            found[PROJECTIONS[name]] = _components(
                (tokens - mean) * scale, config.architecture.width
            )
    return found


def _sample(names: set[str]) -> list[str]:
    return sorted(names)[:: 1 + len(names) // _SAMPLED_FOR_STATISTICS]


def _components(
    centered: Float[np.ndarray, "tokens inputs"], width: int
) -> Float[np.ndarray, "inputs width"]:
    variances, directions = np.linalg.eigh(centered.T @ centered / len(centered))
    leading = directions[:, ::-1][:, :width] / np.sqrt(variances[-width:].mean() + 1e-6)
    return np.pad(_PROJECTED_DEVIATION * leading, ((0, 0), (0, width - leading.shape[1])))
