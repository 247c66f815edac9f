"""Small files in NLVR2's real formats, and a model small enough to compile in a moment."""

import base64
import contextlib
import dataclasses
import itertools
import json
from unittest import mock

import numpy as np

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.batch import Inputs
from mixmatch_jax.config import OptimizerConfig, TrainConfig
from mixmatch_jax.data.batching.batches import TrainingBatches
from mixmatch_jax.data.dataset import Dataset, Example, Regions
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.models.config import Architecture, Compute
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.task import Task
from mixmatch_jax.training.finetuning import train

ARCHITECTURE = Architecture(
    width=16, num_heads=2, mlp_width=24, language_layers=0, object_layers=0, cross_layers=1
)
BACKBONES = {
    "lxmert": ARCHITECTURE,
    # In the last cross layer, the regions' own attention weights cannot affect the logits.
    "co_attention": dataclasses.replace(ARCHITECTURE, co_attention=True, cross_layers=2),
    "single_stream": dataclasses.replace(ARCHITECTURE, backbone="single_stream"),
}
FEATURE_SIZE = 6
# One method of each kind is quick to check. The slow tests take the rest.
QUICK_METHODS = ("batch_self_training", "mixmatch", "softmatch", "group_match")
SENTENCES = ("A dog sits.", "Two dogs sit on grass.")


def encoded(array, dtype="<f4"):
    return base64.b64encode(np.asarray(array, dtype).tobytes()).decode()


def tsv_row(image_id, features, boxes, width=200, height=100):
    """One image's line of a features file, in LXMERT's ten-column TSV layout."""
    ids, confidences = encoded([0] * len(boxes), "<i8"), encoded([1] * len(boxes))
    detections = [ids, confidences, ids, confidences]
    cells = [image_id, height, width, *detections, len(boxes), encoded(boxes), encoded(features)]
    return "\t".join(map(str, cells))


def corpus(sets):
    """Annotation rows by split, and TSV rows. The label shows in the left image's features."""
    rng = np.random.default_rng(0)
    splits, images = {}, []
    for split, count in sets.items():
        splits[split] = []
        for image_set, pair in np.ndindex(count, 4):
            stem, label = f"{split}-{image_set}-{pair}", pair < 2
            row = {"identifier": f"{stem}-0", "sentence": SENTENCES[image_set % 2]}
            splits[split].append(row | {"label": str(label)})
            for side in range(2):
                features = rng.normal(size=(3, FEATURE_SIZE))
                features[:, 0] += 4 * (label - 0.5) * (side == 0)
                boxes = np.sort(rng.uniform(0, 100, (3, 4)))
                images.append(tsv_row(f"{stem}-img{side}", features, boxes))
    return splits, images


def write_corpus(folder, splits, images):
    folder.mkdir(exist_ok=True)
    for name, rows in splits.items():
        (folder / f"{name}.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "features.tsv").write_text("\n".join(images) + "\n")
    return folder


def make_store(folder, edit=lambda splits: None):
    splits, images = corpus({"train": 20, "dev": 9})
    del splits["dev"][-1]  # 35 examples leave a remainder on any number of devices
    edit(splits)
    source = write_corpus(folder / "source", splits, images)
    prepare("nlvr2", source, folder / "store", Options(features=source))
    return folder / "store"


def config(store, **settings):
    defaults = {"steps": 20, "batch_size": 8, "log_every": 1, "model": ARCHITECTURE}
    result = TrainConfig(**defaults | settings)
    result.data.path = str(store)
    result.data.labeled_fraction = 0.5
    result.optimizer.learning_rate = 3e-3
    return result


def random_inputs(
    batch, *, vocab_size=50, images=2, tokens=7, regions=5, features=FEATURE_SIZE, seed=0
):
    """A random batch of `Inputs`, with some words and regions masked."""
    rng = np.random.default_rng(seed)
    token_mask = np.arange(tokens) < rng.integers(2, tokens + 1, (batch, 1))
    return Inputs(
        token_ids=rng.integers(1, vocab_size, (batch, tokens)) * token_mask,
        token_mask=token_mask,
        features=rng.normal(size=(batch, images, regions, features)).astype(np.float32),
        boxes=rng.random((batch, images, regions, 4), np.float32),
        region_mask=np.arange(regions) < rng.integers(1, regions + 1, (batch, images, 1)),
    )


def blueprint(config, compute=None):
    return backbone_of(config).blueprint(config, compute or Compute())


def metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def clusters(classes=3, rows=None, sentence=lambda index: "", group=str):
    """Generated rows in memory, each with one pooled vector near its class's corner."""
    rows = rows or {"train": 60, "dev": 12, "test": 12}
    labels = np.arange(sum(rows.values())) % classes
    vectors = np.random.default_rng(0).normal(4 * np.eye(classes)[labels], 1).astype(np.float32)
    examples = (
        Example(str(i), sentence(i), (str(i),), label, group(i), str(i // 2))
        for i, label in enumerate(labels.tolist())
    )
    return Dataset(
        name="clusters",
        task=Task(tuple(f"class {index}" for index in range(classes)), 1, ordered=True),
        splits={name: list(itertools.islice(examples, count)) for name, count in rows.items()},
        images=Regions(
            vectors[:, None], np.ones((len(labels), 1, 4), "f"), np.ones((len(labels), 1), bool)
        ),
        image_rows={str(row): row for row in range(len(labels))},
        feature_size=classes,
        extractor=Extractor("corners"),
    )


def edited(dataset, split, edit):
    """A copy of the data. `edit` returns the fields to change in each example of a split."""
    examples = [dataclasses.replace(each, **edit(each)) for each in dataset.splits[split]]
    return dataclasses.replace(dataset, splits={**dataset.splits, split: examples})


def linear(kind=TrainConfig, **settings):
    """A config for a linear head on two towers, which is the quickest model to compile."""
    model = Architecture(backbone="two_towers", cross_layers=0)
    defaults = {"steps": 20, "batch_size": 8, "method": "supervised", "model": model}
    return kind(**defaults | {"optimizer": OptimizerConfig(0.02)} | settings)


def interrupted(config, workdir, dataset=None, at_step=12):
    """Starts a run and makes it crash at that step, so that it can be resumed."""
    read = TrainingBatches.__call__

    def read_or_fail(self, step, *host):
        if step == at_step:
            raise ConnectionError
        return read(self, step, *host)

    failing = mock.patch.object(TrainingBatches, "__call__", read_or_fail)
    with failing, contextlib.suppress(ConnectionError):
        train(config, workdir, dataset)
    assert not (workdir / "result.json").exists()


def padded_ids(tokens):
    return tokens.padded(np.arange(len(tokens.lengths)), tokens.lengths.max())[0]
