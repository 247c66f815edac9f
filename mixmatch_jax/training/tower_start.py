"""The starting model for the backbone `two_towers`: its towers, and the weights of `init_from`."""

import contextlib
import dataclasses

from etils import epath

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.data.loaded_towers import LoadedTowers
from mixmatch_jax.data.row_encoder import default_text_towers
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.config import Architecture, ModelConfig, require_same_features
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.fusion import FUSION
from mixmatch_jax.models.tuned_towers import TUNED
from mixmatch_jax.models.two_towers import TWO_TOWERS, block_widths
from mixmatch_jax.weights.saved_model import SavedModel, is_model_folder, load_config
from mixmatch_jax.weights.towers import SavedTower, load_picture_tower, load_text_tower

StartingModel = SavedModel[ModelConfig]


def adds_layers(wanted: Architecture, saved: Architecture) -> bool:
    """Whether a run builds the `wanted` model on the saved one, in place of taking that as it is.

    A bare linear head can gain adapters, fusion or fine-tuned towers, since none of those changes
    its predictions until it has been trained.
    """
    return wanted.backbone == TWO_TOWERS and saved.reads_only_vectors and not saved.cross_layers


def starting_towers(
    config: TrainConfig,
    saved: StartingModel | None,
    dataset: Dataset,
    towers: LoadedTowers,
    run: epath.Path | None = None,
) -> StartingModel:
    """A model with the weights of the towers to fine-tune, and those of `saved` that apply.

    If the run in the folder `run` has begun, it keeps the text towers that it began with.
    """
    sizes = config.model
    if saved and not adds_layers(config.model, saved.config.architecture):
        sizes = saved.config.architecture
    require(
        config.precision != "bfloat16" or not sizes.reads_only_vectors,
        "A head on frozen vectors trains in float32; leave precision unset.",
    )
    texts = _text_towers_begun_with(run, towers) or _text_towers(config, saved, dataset, towers)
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


def _text_towers_begun_with(run: epath.Path | None, towers: LoadedTowers) -> list[TextEncoder]:
    if run and is_model_folder(run):
        with contextlib.suppress(UserError):  # the check of the run's identity says what changed
            return [towers[each] for each in load_config(run, ModelConfig)[0].text_towers]
    return []


def _text_towers(
    config: TrainConfig, saved: StartingModel | None, dataset: Dataset, towers: LoadedTowers
) -> list[TextEncoder]:
    sentences = [example.sentence for example in dataset.split("train") if example.sentence]
    if config.text_towers is None:
        if saved:
            return [towers[source] for source in saved.config.text_towers]
        return [towers[name] for name in default_text_towers(sentences)] if sentences else []
    encoders = [towers[name.strip()] for name in config.text_towers.split(",") if name.strip()]
    require(sentences or not encoders, f"{dataset.name} has no text; leave text_towers unset.")
    return encoders


def _with_tuned_towers(start: StartingModel, dataset: Dataset) -> StartingModel:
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
        require(config.text_towers, "There is no text tower; leave model.tuned_text_layers at 0.")
        last = config.text_towers[-1]
        text = load_text_tower(last)
        config = dataclasses.replace(config, tuned_text=add_tower("text", text, last, layers))
        tokenizer = text.model.tokenizer
    return dataclasses.replace(start, config=config, tokenizer=tokenizer)


def _carried_over(saved: StartingModel, new: ModelConfig, dataset: Dataset, name: str) -> Weights:
    """The saved weights, without the heads if the classes differ. `name` is for messages."""
    old = saved.config
    remedy = "prepare the data with the model's --extractor and --grid, or leave init_from unset"
    require_same_features(old, dataset, remedy)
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
