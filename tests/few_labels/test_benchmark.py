"""That the benchmark follows its protocol. It runs on generated clusters here."""

import hashlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from etils import epath
from sklearn.linear_model import LogisticRegression

from benchmarks import few_labels, few_labels_report
from benchmarks.few_labels_peers import PEERS, Peers
from benchmarks.few_labels_tasks import StoredPictures, Task
from tests.few_labels.clusters import ROWS, clusters


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    tables, file = clusters(), tmp_path_factory.mktemp("clusters") / "clusters.npz"
    vectors = np.vstack([np.hstack([each.vectors for each in table.blocks]) for table in tables])
    np.savez(file, id=np.arange(len(vectors)), picture=vectors)
    rows = pd.DataFrame({"label": np.concatenate([table.truth for table in tables])})
    rows = rows.assign(id=rows.index, group=rows.index, sentence="a").astype(str)
    with mock.patch.object(StoredPictures, "class_vectors", return_value=None):
        yield Task(
            "clusters", rows[:ROWS], rows[ROWS:], list("0123"), {"text_towers": f"stored:{file}"}
        )


def test_a_draw_keeps_the_smallest_hashes(task):
    ranked = sorted(range(ROWS), key=lambda row: hashlib.sha256(f"3:{row}".encode()).hexdigest())
    assert np.flatnonzero(task.drawn(3, 20)).tolist() == sorted(ranked[:20])


def test_calibration_error_by_hand():
    chances = np.array([[0.9, 0.1], [0.9, 0.1], [0.45, 0.55], [0.55, 0.45]])
    error = few_labels.calibration_error(chances, np.array([0, 1, 1, 0]))
    assert error == pytest.approx((0.4 + 0.45) / 2)


def test_the_quick_logistic_regression_is_the_plain_one(task):
    peers, labels = (
        Peers(task.session.encoding.blocks(), task.test_session.encoding.blocks()),
        np.where(np.arange(ROWS) < 30, task.train.label.astype(int), -1),
    )
    plain = LogisticRegression(C=10).fit(peers.train[:30], labels[:30]).predict(peers.scored)
    quick = peers.predictions("logistic regression", labels)["C=10, class_weight=None"]
    assert np.mean(plain == quick) > 0.995


def test_every_method_learns_and_a_second_run_repeats_nothing(task, tmp_path, monkeypatch):
    methods = [*few_labels.METHODS[:3], *PEERS[:3]]
    wanted, file = [(30, 0, method) for method in methods], epath.Path(tmp_path / "runs")
    runs = few_labels.run([task], wanted, file, "float32")
    table = few_labels_report.accuracies(runs, 30)
    assert list(table) == methods and min(row[-1] for row in table.values()) > 70
    few_labels_report.plot(runs)

    monkeypatch.setattr(Task, "fit", None)
    again = few_labels.run([task], wanted, file, "float32")
    assert few_labels_report.as_markdown(again) == few_labels_report.as_markdown(runs)
