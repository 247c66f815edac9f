"""What a researcher takes from a run or a study: listed labels, callbacks and tables."""

import dataclasses
import json

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from mixmatch_jax import Arm, DataConfig, FixMatch, StudyConfig, UserError, run_study, train
from mixmatch_jax.data.store import open_store
from mixmatch_jax.study.run import with_test
from tests import tiny

RATES = ({"optimizer.learning_rate": 0.0}, {"optimizer.learning_rate": 3e-3})
ARMS = (
    Arm("plain", {"method": "supervised"}, RATES),
    Arm("=R&D_1", {"method": "fixmatch"}, RATES),
    Arm("mixup", {"method": "mixup"}, RATES),
)


def study_of(store, arms):
    shared = {
        "steps": 4,
        "batch_size": 8,
        "model": tiny.ARCHITECTURE,
        "data": DataConfig(str(store)),
    }
    return StudyConfig(arms=arms, fractions=(0.5,), num_seeds=2, ceiling=None, **shared)


def test_a_list_of_ids_decides_the_labels_and_a_callback_gets_the_metrics(store, tmp_path):
    ids = [each.id for each in open_store(store).labeled("train")[::3]]
    (tmp_path / "ids.txt").write_bytes("\ufeff{}\r\n".format("\r\n".join(ids[::-1])).encode())
    config, rows = tiny.config(store, method="supervised", steps=3), []
    config.data = DataConfig(str(store), labeled_ids=str(tmp_path / "ids.txt"))
    train(config, tmp_path / "run", on_metrics=rows.append)
    assert json.loads((tmp_path / "run/label_split.json").read_text())["labeled"] == ids
    logged = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert rows == [row | {"run": str(tmp_path / "run")} for row in logged] and len(rows) == 3

    (tmp_path / "ids.txt").write_text("\n".join(ids[1:]))
    with pytest.raises(UserError, match="labels of train changed"):
        train(config, tmp_path / "run")
    (tmp_path / "ids.txt").write_text(open_store(store).labeled("dev")[0].id)
    with pytest.raises(UserError, match="no labelled train example"):
        train(config, tmp_path / "other")


@pytest.mark.slow
def test_a_study_compares_all_arms_and_writes_tables_beside_a_users_own(store, tmp_path):
    runs = set()
    results = run_study(
        study_of(store, ARMS), tmp_path, on_metrics=lambda row: runs.add(row["run"])
    )
    rows = {row["name"]: row for row in results["rows"]}
    assert len(runs) == 9 and len(results["comparisons"]) == 3
    for each in results["comparisons"]:
        assert each["difference"] == pytest.approx(
            rows[each["name"]]["test"] - rows[each["over"]]["test"]
        )
    assert [each["settings"] for each in rows["mixup"]["candidates"]] == list(RATES)

    truth = [each.label for each in with_test(open_store(store)).labeled("test")]
    files = (tmp_path / "runs/plain").rglob("predictions_test.json")
    scores = [
        f1_score(truth, list(json.loads(f.read_text()).values()), average="macro") for f in files
    ]
    table = pd.read_csv(tmp_path / "results.csv")
    assert table.macro_f1[0] == pytest.approx(sum(scores) / 2, abs=1e-6)
    assert (
        table.name[1] == "'=R&D_1"
        and r"50\% & =R\&D\_1 & $" in (tmp_path / "results.tex").read_text()
    )

    (tmp_path / "results.csv").write_text("mine")
    run_study(study_of(store, ARMS[:2]), tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"
    assert "mixup" not in (tmp_path / "results.tex").read_text()


@dataclasses.dataclass
class Broken(FixMatch):
    def targets(self, guesses, state):
        return guesses @ guesses


def test_a_later_arms_broken_loss_stops_the_study_before_the_first_trains(store, tmp_path):
    with pytest.raises(TypeError, match="dot_general"):
        run_study(
            study_of(
                store, (Arm("plain", {"method": "supervised"}), Arm("b", {"method": Broken()}))
            ),
            tmp_path,
        )
    assert not (tmp_path / "runs").exists()
