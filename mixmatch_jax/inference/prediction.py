"""Class names and probabilities for raw files, which pass through `prepare`'s own code."""

import dataclasses
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.readers import table
from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.spreadsheet import read_table
from mixmatch_jax.data.store import open_store, write_store
from mixmatch_jax.errors import Problems, require
from mixmatch_jax.inference.batched import predict_examples, task_of
from mixmatch_jax.inference.csv_output import as_csv
from mixmatch_jax.models.config import require_same_features
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.saved_model import load_model


class Prediction(NamedTuple):
    id: str
    sentence: str
    images: tuple[str, ...]
    prediction: str
    probabilities: dict[str, float]


def predict(
    model: epath.PathLike,
    sentence: str,
    images: Sequence[epath.PathLike],
    options: Options | None = None,
    precision: str = "auto",
) -> Prediction:
    """For one sentence with its image files. The model's own ViT makes their features."""
    problems = Problems()
    with problems.noting("--sentence"):
        sentence = sentence_text(sentence)
    entry = table.Entry("--images", "1", sentence, tuple(map(str, images)))
    options = options or Options()
    if not options.features:
        options = dataclasses.replace(options, images=options.images or ".")
    return _predictions(model, [entry], epath.Path("predict"), options, problems, precision)[0]


def predict_table(
    model: epath.PathLike,
    source: epath.PathLike,
    options: Options | None = None,
    precision: str = "auto",
) -> list[Prediction]:
    """For each row of a table, in order. Its labels, groups and splits are not read."""
    path, options, problems = folders.as_path(source), options or Options(), Problems()
    content = read_table(path, options.columns.sentence or "sentence")
    found = table.find_columns(content, options.columns, path)
    columns = Columns(sentence=found.sentence, images=found.images, id=found.id)
    entries = table.parse_rows(content.rows, columns, problems)
    return _predictions(model, entries, path, options, problems, precision)


def as_table(predictions: Sequence[Prediction]) -> str:
    first = predictions[0]
    images = [f"image{index}" for index in range(len(first.images))]
    rows = [["id", "sentence", *images, "prediction", *(f"p({c})" for c in first.probabilities)]]
    for each in predictions:
        probabilities = (f"{value:.6f}" for value in each.probabilities.values())
        rows.append([each.id, each.sentence, *each.images, each.prediction, *probabilities])
    return as_csv(rows)


def _predictions(
    model: epath.PathLike,
    entries: list[table.Entry],
    source: epath.Path,
    options: Options,
    problems: Problems,
    precision: str,
) -> list[Prediction]:
    saved = load_model(model)
    task, extractor = task_of(saved), saved.config.extractor
    if entries:
        task = dataclasses.replace(task, num_images=len(entries[0].images))
    require(
        task.num_images and task_of(saved).answers(task),
        f"The model takes {task_of(saved).num_images} image(s) with a sentence, and got "
        f"{task.num_images}.",
    )
    if not options.features:
        require(
            extractor and extractor.grid,
            f"The model was not trained on a ViT's features, but on {extractor or 'others'}; "
            "give those with --features.",
        )
        assert extractor
        name = options.extractor or extractor.name
        options = dataclasses.replace(options, extractor=name, grid=extractor.grid)
    with tempfile.TemporaryDirectory() as scratch:  # a large table's features outgrow memory
        folder = epath.Path(scratch)
        supply = table.find_images(entries, source, options, folder / "cache", problems)
        examples = [table.as_example(entry, supply, ()) for entry in entries]
        write_store(supply.corpus(task, {"all": examples}), folder)
        dataset = open_store(folder)
        require_same_features(saved.config, dataset, "name or locate its own with --extractor")
        probabilities = predict_examples(saved, dataset, examples, precision)
    return [
        Prediction(
            entry.id,
            entry.sentence,
            entry.images,
            task.classes[each.argmax()],
            dict(zip(task.classes, each.tolist(), strict=True)),
        )
        for entry, each in zip(entries, probabilities, strict=True)
    ]
