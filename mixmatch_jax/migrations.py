"""All that is known about the files that earlier releases stored.

What is stored passes through here when it is opened, so the rest reads only today's formats. Where
an old thing has to behave differently, it gains a field or `Rules` that say how, and not why.
"""

import collections
import contextlib
import copy
import dataclasses
import fnmatch
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from etils import epath

from mixmatch_jax.digests import checksum, digest_of_bytes
from mixmatch_jax.errors import require

# A kind's version rises when the release before would misread its files. Models, stores, runs and
# studies have version 1 in release 0.1.0, and version 2 in release 0.2.0.
VERSIONS = {"model": 3, "store": 3, "run": 3, "study": 3, "fit": 1, "latents": 1, "results": 1}
# The comment of an archive of vectors, by which a later `embed` knows that it may replace the file.
VECTORS_MARK = b"mixmatch_jax vectors, format version 1"

Json = dict[str, Any]
Config = TypeVar("Config")

logger = logging.getLogger(__name__)


def header(kind: str) -> Json:
    """What the manifest of one of the kinds in `VERSIONS` begins with."""
    return {"format_version": VERSIONS[kind]}


def upgraded(kind: str, manifest: Any, path: epath.Path) -> Json:
    """The manifest that was read from `path`, in today's format. Refuses a newer one."""
    found = manifest.get("format_version") if isinstance(manifest, dict) else None
    require(found is not None, f"{path} was not written by mixmatch_jax; check the path.")
    require(
        found in range(1, VERSIONS[kind] + 1),
        f"{path} has format version {found}, and this release reads up to {VERSIONS[kind]}; "
        "upgrade mixmatch_jax.",
    )
    return {"model": _model, "store": _store}.get(kind, dict)(manifest)


# Models and stores.


def _model(manifest: Json) -> Json:
    model: Json = {"family": "a vision-and-language model"} | manifest
    del model["format_version"]
    if "architecture" not in model:  # GPT-2 and picture towers are stored as they always were
        return model
    # Up to version 2, all sources were text towers.
    towers = zip(model.pop("text_towers", ()), model.pop("text_widths", ()), strict=True)
    sources = [
        {
            "name": f"text ({os.path.basename(tower['name'])})",
            "kind": "text",
            "width": width,
            "record": tower,
        }
        for tower, width in towers
    ]
    later = dict.fromkeys(("extractor", "tuned_picture", "tuned_text"))
    return later | {"sources": sources, "word_width": 0} | model | {"columns": _columns(model)}


def _store(manifest: Json) -> Json:
    later = {"checksum": None, "extractor": None, "dtype": "float32"}
    return later | manifest | {"columns": _columns(manifest)}


def _columns(manifest: Json) -> Json | None:
    """Up to version 2, which recorded no `bits`, pictures were read by the plain rules."""
    columns = manifest.get("columns")
    return columns | {"bits": None, "plain": True} if columns and "bits" not in columns else columns


def store_contents(contents: Json) -> Json:
    """A store's examples.json in today's format. Without `digests`, use `kept_digests`."""
    return {"digests": None, "pictures": {}, "object_classes": [], "views": {}} | contents


def kept_digests(
    store: epath.Path,
    compute: Callable[[], Mapping[str, str]],
    read: Callable[[epath.Path], Any],
    write: Callable[[epath.Path, Any], None],
) -> Mapping[str, str]:
    """The images' digests, which a store of version 1 lacks. They are computed only once."""
    path = store / "digests.json"
    if path.exists():
        return read(path)
    logger.info(f"Reading all of {store} once, to be able to tell when it changes.")
    digests = compute()
    with contextlib.suppress(OSError):  # the store may be read-only
        write(path, digests)
    return digests


def seen_labels(record: Mapping[str, Any]) -> Json:
    """Release 0.2.0 recorded the rows whose labels a model had seen, but not their links."""
    return {"links": [], **record}


def is_unstaged_output(name: str) -> bool:
    """Whether release 0.1.0 wrote such a file straight into a folder with an empty marker."""
    pattern = (
        r"region_features(/(incomplete\.\w+_)?1\.0\.0"
        r"(/(region_features-images\.array_record-[^/]+|dataset_info\.json|features\.json))?)?"
        r"|weights(/0(\.orbax-checkpoint-tmp[^/]*)?(/.+)?)?"
    )
    return bool(re.fullmatch(pattern, name))


# Runs and studies.


@dataclasses.dataclass(frozen=True)
class Rules:
    """How a run or a study goes on, which is as the release that began it would have."""

    manifest: Json | None = None

    def _before(self, version: int) -> bool:
        return self.manifest is not None and self.manifest["format_version"] < version

    @property
    def keeps_head(self) -> bool:
        """Whether pre-training's checkpoints hold the head of the model that it started from."""
        return self._before(2)

    @property
    def is_lenient(self) -> bool:
        """Whether a study allows an idle co_attention, and cuts test from train despite `test1`."""
        return self._before(3)

    def with_defaults(self, config: Config) -> Config:
        """A run's config, with the defaults that have changed since its release as they were."""
        is_gpt2 = hasattr(config, "steered")
        if not self._before(3 if is_gpt2 else 2):
            return config
        old: Any = copy.deepcopy(config)
        if is_gpt2:
            assert self.manifest
            old.steered, new = False, type(old)()
            if old.epochs == new.epochs:
                old.epochs = self.manifest.get("epochs") or old.epochs
            if old.optimizer.learning_rate == new.optimizer.learning_rate:
                old.optimizer.learning_rate = self.manifest["optimizer"]["learning_rate"]
        if hasattr(old, "objective"):
            old.objective = old.chosen_objective
        if hasattr(old, "methods"):
            old.data.every_class = False
            old.methods.softmatch.equal_classes = old.methods.freematch.equal_classes = True
            if isinstance(old.chosen_method, type(old.methods.group_match)):
                old.chosen_method.averaged_guesses = bool(old.average_decay)
        return old

    def settings(self, saved: Json, wanted: Json, config: Any) -> Json:
        """A run's `saved` settings by their dotted names, as they would be recorded today."""
        if not self._before(2):
            return saved
        unrecorded = [name for name in wanted if name.endswith((".averaged_guesses", ".class"))]
        saved = saved | {name: wanted[name] for name in unrecorded}
        if hasattr(config, "methods") and not saved["optimizer.average_decay"]:
            saved["optimizer.average_decay"] = config.chosen_method.average_decay  # 0 stood for it
        return saved


def data_changes_by_model(old: Any, new: Any) -> Iterator[str]:
    """What two `ModelConfig`s tell of changed data. A run of version 1 has no fingerprint of it."""
    if new.task and old.task != new.task:
        yield "the classes, or the number of images per row, changed"
    before, now = old.extractor, new.extractor
    if old.feature_size != new.feature_size or (before and now and not before.matches(now)):
        yield f"the features' extractor changed from {before} to {now}"


def data_changes_by_score(before: float, now: float) -> Iterator[str]:
    """What its model's accuracy tells of a changed dev split, for the same runs."""
    if abs(now - before) > 0.005:  # other hardware may change a few predictions
        yield f"the run's model scored {before:.1%} on dev, and now scores {now:.1%}"


# Towers. A model keeps the features that it learned, so its towers are read as they were then.


def recorded_processor(recorded: Any, processor: Json, settings: Json) -> Json | None:
    """The image processor of a tower's `Extractor`, if that is not the one in its checkpoint.

    Release 0.1.0 recorded no `preprocessing`, and ignored the processor's size and rescale factor.
    """
    if recorded and recorded.preprocessing is None:
        return processor | {"size": settings.get("image_size"), "rescale_factor": None}
    return None


def checkpoint_json(name: str, read: Callable[[str], Any]) -> Any:
    """A checkpoint's file as release 0.2.0 saw it, which overlooked some files and settings."""

    def untyped(processor: Json) -> Json:
        return {key: value for key, value in processor.items() if not key.endswith("_type")}

    content, settings = read(name), read("config.json") or {}
    is_bert = settings.get("model_type") in ("bert", "roberta", "xlm-roberta")
    if content is None or name in ("modules.json", "sentence_bert_config.json"):
        return content
    if name == "config.json":
        return {"pad_token_id": 0} | content if is_bert else content
    if name == "tokenizer_config.json":
        known = "model_max_length" if is_bert else "do_lower_case"
        return {key: value for key, value in content.items() if key == known}
    if name == "processor_config.json" and content.get("image_processor"):
        return {"image_processor": untyped(content["image_processor"])}
    if name == "preprocessor_config.json":
        return untyped(content)
    return content if name.endswith("/config.json") else None


def checkpoint_weights(files: Sequence[epath.Path]) -> list[epath.Path]:
    """Release 0.2.0 merged all of a checkpoint's files that looked like weights."""
    for pattern in ("model*.safetensors", "pytorch_model*.bin"):
        if found := [file for file in sorted(files) if fnmatch.fnmatchcase(file.name, pattern)]:
            return found
    return []


# Stored fingerprints rest on the texts below. They must never change, whatever becomes of the
# classes that they once were the `repr` of.

_Example = collections.namedtuple(  # type: ignore[name-match]
    "Example", "id sentence images label group statement"
)


def _frozen(examples: Iterable[Any]) -> list[_Example]:
    return [_Example(e.id, e.sentence, e.images, e.label, e.group, e.statement) for e in examples]


def row_digest(sentence: str, images: Sequence[str]) -> str:
    """A hash of a row's content, by which it is recognised in another table or in a store."""
    return digest_of_bytes(repr((sentence, tuple(images))))[:16]


def split_fingerprint(labeled: Iterable[Any], unlabeled: Iterable[Any]) -> str:
    """A hash of a run's train examples, and of which of them keep their labels."""
    text = f"LabelSplit(labeled={_frozen(labeled)}, unlabeled={_frozen(unlabeled)})"
    return digest_of_bytes(text)


def splits_checksum(splits: Mapping[str, Iterable[Any]]) -> int:
    """A checksum of a study's examples."""
    return checksum(repr([(name, _frozen(splits[name])) for name in sorted(splits)]))


def text_digest(sentences: list[str], held_out: list[str]) -> str:
    """A hash of the text that GPT-2 is fine-tuned on."""
    return digest_of_bytes(repr((sentences, held_out)))


def checksummed_settings(tower: Json) -> Json:
    """Settings that came after release 0.2.0 count only where set, so other towers keep theirs."""
    later = ("prompt", "unpooled_tokens", "cuts_start")
    return {name: value for name, value in tower.items() if value or name not in later}


def features_origin(extractor: Any) -> str:
    """What made some features, without a Hub id or folder, so that moving it changes nothing."""
    if extractor is None:
        return "none"
    if not extractor.is_tower:
        is_folder = os.path.isabs(extractor.name) or "://" in extractor.name
        return "a folder of .npz files" if is_folder else repr(extractor.name)
    parts = [f"weights {extractor.fingerprint:08x}"]
    if extractor.preprocessing is not None:
        parts.append(f"preprocessing {extractor.preprocessing:08x}")
    grid = f"grid {extractor.grid}" if extractor.grid else "pooled"
    parts.append(f"{extractor.objects} objects" if extractor.objects else grid)
    return f"a tower in {extractor.precision} ({', '.join(parts)})"
