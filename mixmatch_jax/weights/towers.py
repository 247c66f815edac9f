"""Reading a tower or a cross-modal model from a Hugging Face checkpoint, without PyTorch."""

import dataclasses
import functools
import json
import logging
import re
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from google.protobuf.message import DecodeError
from tokenizers import Tokenizer

from mixmatch_jax import migrations
from mixmatch_jax.digests import checksum
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.cross_modal import CROSS_MODAL
from mixmatch_jax.models.cross_modal.base import CrossModalConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.towers import PICTURE_TOWERS, TEXT_TOWERS
from mixmatch_jax.models.towers.base import HubConfig, Tower
from mixmatch_jax.models.towers.picture import PictureConfig, PictureTower, with_class_defaults
from mixmatch_jax.models.towers.text import TextConfig, TextTower
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights import hf_tokenizers
from mixmatch_jax.weights.frozen import FrozenWeights
from mixmatch_jax.weights.hub import Repository
from mixmatch_jax.weights.mapping import mapped_weights, name_in
from mixmatch_jax.weights.pytorch_files import Checkpoint, read_tensors
from mixmatch_jax.weights.recorded import read_as_recorded
from mixmatch_jax.weights.saved_model import SavedModel, is_model_folder, load_config, load_model

logger = logging.getLogger(__name__)

Config = TypeVar("Config", PictureConfig, TextConfig, CrossModalConfig)
Family = TypeVar("Family", bound=type[Tower])


class SavedTower(Generic[Config]):
    """A loaded tower and where it came from.

    Attributes:
        name: a Hub id or an absolute path.
        revision: the commit that the Hub served.
        checksums: one of the weights, and one of everything else that decides the outputs.
    """

    def __init__(
        self,
        config: Config,
        tokenizer: Tokenizer | None,
        weights: FrozenWeights,
        name: str,
        revision: str | None = None,
    ) -> None:
        self.config: Config = config
        self.tokenizer, self.weights, self.name, self.revision = tokenizer, weights, name, revision
        tokenizing = tokenizer.to_str() if tokenizer else "{}"
        fingerprint = weights.fingerprint(
            f"fingerprint-{checksum(tokenizing):08x}", lambda _: self.model.fingerprint()
        )
        steps = map(json.loads(tokenizing).get, ("normalizer", "pre_tokenizer", "post_processor"))
        settings = migrations.checksummed_settings(dataclasses.asdict(config))
        self.checksums = fingerprint, checksum(json.dumps([settings, list(steps)], sort_keys=True))

    @property
    def model(self) -> SavedModel[Config]:
        return SavedModel(self.config, self.weights.exact(), self.tokenizer)


def load_picture_tower(source: str | Extractor) -> SavedTower[PictureConfig]:
    """Loads a picture tower from a Hub id, a Hugging Face or converted folder, or its record."""
    recorded = source if isinstance(source, Extractor) else None
    if is_model_folder(folder := folders.as_path(recorded.name if recorded else str(source))):
        model = load_model(folder, PictureConfig)
        return SavedTower(model.config, None, FrozenWeights(lambda: model.weights), str(folder))

    def read(repository: Repository) -> SavedTower[PictureConfig]:
        config = _picture_config(repository, recorded)
        return _saved(PICTURE_TOWERS[config.model_type], config, None, repository)

    return read_as_recorded(source, read)


def picture_family(source: str, revision: str | None = None) -> type[PictureTower]:
    """The class of the tower that `load_picture_tower` would load, without reading its weights."""
    if is_model_folder(folder := folders.as_path(source)):
        return PICTURE_TOWERS[load_config(folder, PictureConfig)[0].model_type]
    repository = Repository.cached(source, revision) or Repository.named(source, revision)
    return _family(PICTURE_TOWERS, "picture tower", repository)[0]


def load_text_tower(source: str | Extractor) -> SavedTower[TextConfig]:
    """Loads a text tower from a Hub id, a Hugging Face folder, or its record."""

    def read(repository: Repository) -> SavedTower[TextConfig]:
        family, settings = _family(TEXT_TOWERS, "text tower", repository)
        tokenizer = _tokenizer(family, repository)
        config = family.read_config(settings, repository.settings, tokenizer)
        _require_vocabulary_fits(tokenizer, config.vocab_size, repository)
        pooling_unknown = config.pooling and not repository.read_json("modules.json")
        if isinstance(source, str) and pooling_unknown and repository.may_be_partial:
            logger.warning(
                f"The Hugging Face Hub cannot be reached to ask whether {source} has a "
                "modules.json, so it is pooled by the mean; run this once with a connection."
            )
        side = "left" if config.cuts_start else "right"
        tokenizer.enable_truncation(config.max_tokens, direction=side)
        return _saved(family, config, tokenizer, repository)

    return read_as_recorded(source, read)


def load_cross_modal(source: str | Extractor) -> SavedTower[CrossModalConfig]:
    """Loads a cross-modal model from a Hub id, a Hugging Face folder, or its record."""

    def read(repository: Repository) -> SavedTower[CrossModalConfig]:
        family, settings = _family(CROSS_MODAL, "cross-modal model", repository)
        config = family.read_config(settings, image_processor(repository))
        tokenizer = hf_tokenizers.tokenizer_of(repository)
        tokenizer.encode_special_tokens = True  # so that "<image>" in a sentence stays text
        _require_vocabulary_fits(tokenizer, config.vocab_size, repository)
        family.check_tokenizer(tokenizer)
        return _saved(family, config, tokenizer, repository)

    return read_as_recorded(source, read)


def is_cross_modal(source: str) -> bool:
    return Repository.named(source).settings("config.json").get("model_type") in CROSS_MODAL


def _require_vocabulary_fits(tokenizer: Tokenizer, size: int, repository: Repository) -> None:
    require(
        tokenizer.get_vocab_size() <= size,
        f"The tokenizer of {repository.name} has more tokens than the model; save the one it was "
        "made with.",
    )


def tower_from(checkpoint: Checkpoint) -> SavedModel[PictureConfig]:
    """Converts a picture tower's checkpoint that is already in memory."""
    _, folder = checkpoint.config_and_folder()
    config = _picture_config(Repository(str(folder), folder))
    weights = _weights(PICTURE_TOWERS[config.model_type], config, checkpoint.tensors, folder)
    return SavedModel(config, weights, tokenizer=None)


def _family(
    families: Mapping[str, Family], role: str, repository: Repository
) -> tuple[Family, HubConfig]:
    """The checkpoint's tower class, and the content of its config.json."""
    name, settings = repository.name, repository.read_json("config.json")
    require(isinstance(settings, dict), f"{name} has no config.json; name a Hugging Face model.")
    kind = settings.get("model_type")
    usable = ", ".join(each for each in families if not each.endswith("_model"))
    require(
        kind in families,
        f"{name} is a {kind!r} model, which is not supported as a {role}; use one of {usable}"
        f"{', or name it with --cross_modal' if kind in CROSS_MODAL else ''}.",
    )
    return families[kind], settings


def _picture_config(repository: Repository, recorded: Extractor | None = None) -> PictureConfig:
    family, settings = _family(PICTURE_TOWERS, "picture tower", repository)
    processor = image_processor(repository)
    as_recorded = migrations.recorded_processor(recorded, processor, settings)
    return family.read_config(settings, as_recorded or with_class_defaults(processor))


def image_processor(repository: Repository) -> HubConfig:
    """The settings of the checkpoint's image processor."""
    # transformers saves a combined text and image processor with the latter's settings nested.
    processor = repository.settings("processor_config.json").get("image_processor")
    processor = processor or repository.read_json("preprocessor_config.json")
    require(
        processor is not None,
        f"{repository.name} has no preprocessor_config.json; save its image processor there.",
    )
    return processor


def _tokenizer(family: type[TextTower], repository: Repository) -> Tokenizer:
    if (file := repository.folder / "spiece.model").exists():
        try:
            if tokenizer := family.sentencepiece_tokenizer(file.read_bytes(), repository.settings):
                return tokenizer
        except DecodeError as error:
            raise UserError(f"{file} is damaged; download it again.") from error
    return hf_tokenizers.tokenizer_of(repository)


def _saved(
    family: type[Tower], config: Config, tokenizer: Tokenizer | None, repository: Repository
) -> SavedTower[Config]:
    def read() -> dict[str, Any]:
        """A tower skips the rest of a CLIP, SigLIP or BLIP checkpoint."""
        parts = {"text_model.", "vision_model.", "text_encoder.", "text_decoder."}
        others = () if family in CROSS_MODAL.values() else tuple(parts - set(family.prefixes))
        tensors = read_tensors(repository.weight_files(), lambda name: not name.startswith(others))
        return _weights(family, config, tensors, repository.name)

    weights = FrozenWeights.of(repository, read, [family.__name__, dataclasses.asdict(config)])
    return SavedTower(config, tokenizer, weights, repository.name, repository.revision)


def _weights(family: type[Tower], config: Any, tensors: Tensors, source: object) -> dict[str, Any]:
    prefix = re.compile(f"^({'|'.join(map(re.escape, family.prefixes))})")
    plain = {}
    while tensors:  # emptied as in `mapped_weights`
        name, array = tensors.popitem()
        name = prefix.sub("", name).replace(".gamma", ".weight").replace(".beta", ".bias")
        if array.ndim == 3:  # a parameter with a batch axis, such as the class token
            plain[f"{name}.weight"] = array[0]
        elif array.ndim == 4:  # the patches' convolution, which is a linear layer here
            plain[name] = array.reshape(len(array), -1)
        else:
            plain[name] = array
    try:
        plain = family.adapt_tensors(plain, config)
    except KeyError as error:
        raise UserError(f"{source} lacks the tensor {error}; use a complete checkpoint.") from error
    name_of = functools.partial(name_in, family.key_map)
    return mapped_weights(plain, family.blueprint(config).shapes, name_of, source, quiet=True)
