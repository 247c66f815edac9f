"""What feature columns add on the products' seasons, and what columns of noise cost.

python -m benchmarks.feature_columns --data=TABLES
"""

import itertools
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from benchmarks.few_labels_tasks import Task, load_tasks
from mixmatch_jax import Options, Session, predict_table
from mixmatch_jax.heads.blocks import FeatureSpace

REAL = ["product type", "usage", "colour"]
NOISE = ["amount", "count", "few", "many", "day"]
MADE = ["price"]


def with_generated_columns(rows: pd.DataFrame, classes: list[str], seed: int) -> pd.DataFrame:
    """Five columns of noise, and a price whose median depends on the label."""
    random, size = np.random.default_rng(seed), len(rows)
    return rows.assign(
        amount=random.normal(size=size).round(2),
        count=random.integers(1000, size=size),
        few=random.choice(list("abcde"), size),
        many=[f"kind {each}x" for each in random.integers(50, size=size)],
        day=np.datetime64("2024-01-01") + random.integers(700, size=size),
        price=np.exp(random.normal(0.8 * np.searchsorted(classes, rows.label))).round(2),
    )


def accuracies(task: Task, columns: list[str], draws: list[np.ndarray]) -> tuple[float, float]:
    """Test accuracy of `fit`, and of logistic regression with whichever C is best on test."""
    train, test = (
        with_generated_columns(rows, list(task.classes), seed)[
            ["id", "sentence", "image", "label", *columns]
        ]
        for seed, rows in enumerate((task.train, task.test))
    )
    session = Session(
        train.assign(label=None), classes=task.classes, feature_columns=columns, **task.settings
    )
    blocks = [each.encoding.blocks() for each in (task.session, task.test_session)]
    center = FeatureSpace.centred_on(blocks[0], np.arange(len(train))).center
    vectors = [FeatureSpace(b, center)[np.arange(len(b[0].vectors))] for b in blocks]
    if columns:
        coder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        coder.fit(binned(train[columns], train))
        vectors = [
            np.hstack([v, coder.transform(binned(rows[columns], train))])
            for v, rows in zip(vectors, (train, test), strict=True)
        ]
    ours, peers = [], []
    for labeled in draws:
        session.label(dict(zip(train.id, train.label.where(labeled), strict=True)))
        found = predict_table(session.fit(), test, Options(**task.settings))
        ours.append(np.mean([each.prediction for each in found] == test.label))
        models = (LogisticRegression(C=c, max_iter=500) for c in (0.3, 1, 3, 10, 30))
        fitted = (each.fit(vectors[0][labeled], train.label[labeled]) for each in models)
        peers.append([each.score(vectors[1], test.label) for each in fitted])
    return 100 * np.mean(ours), 100 * np.mean(peers, 0).max()


def binned(cells: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Numbers and dates as the train rows' quintiles."""
    ordered = cells.select_dtypes(["number", "datetime"])
    edges = {name: train[name].quantile([0.2, 0.4, 0.6, 0.8]) for name in ordered}
    return cells.assign(**{name: edges[name].searchsorted(cells[name]) for name in ordered})


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    sets = {
        "none": [],
        "type, usage and colour": REAL,
        "noise": NOISE,
        "price and noise": MADE + NOISE,
    }
    print("| labels | columns | fit | logistic regression |\n|---|---|---|---|")
    for task in load_tasks(Path(settings.data), ["season"], cache=settings.cache):
        for count, (name, columns) in itertools.product((120, 480, len(task.train)), sets.items()):
            draws = [task.drawn(draw, count) for draw in range(5 if count < len(task.train) else 1)]
            print(
                "| {} | {} | {:.1f} | {:.1f} |".format(
                    count, name, *accuracies(task, columns, draws)
                ),
                flush=True,
            )


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds the tables.", required=True)
    flags.DEFINE_string("cache", None, "The folder of encoded vectors. Unset, the user's cache.")
    app.run(main)
