"""The state behind the labelling page, with its refits run in step."""

from unittest import mock

import pandas as pd
import pytest
from etils import epath
from starlette.exceptions import HTTPException

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.errors import UserError
from mixmatch_jax.few_labels import curve
from mixmatch_jax.few_labels.refitting import Findings, Refitting
from mixmatch_jax.runtime import folders
from mixmatch_jax.web.desk import Desk
from tests import photos


@pytest.fixture
def open_desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [[f"00{row}", f"=row {row}", "old" * (row == 0)] for row in range(200)]
    photos.write_csv("table.csv", [["sku", "sentence", "label"], *rows])

    def opened(table="table.csv", **settings):
        session = mixmatch_jax.Session(table, **{"id_column": "sku"} | settings)
        return Desk(session, epath.Path(tmp_path / "labels.csv"), epath.Path(tmp_path / "model"), 0)

    return opened


def labels_on_disk(**settings):
    table = mixmatch_jax.Session(["table.csv", "labels.csv"], id_column="sku", **settings).table
    return {entry.id: entry.label for entry in table.entries if entry.label is not None}


def test_two_tabs_get_other_rows_and_cannot_overwrite_each_other(open_desk):
    desk, seen = open_desk(), []
    for tab in "ab" * 20:
        seen.append(desk.turn(tab)["row"]["id"])
        assert seen[-1] != desk.turn({"a": "b", "b": "a"}[tab])["row"]["id"]
        desk.label(seen[-1], [tab], None)
    assert len(set(seen)) == 40
    assert desk.label(seen[0], ["a"], None) == "a"  # a request that is sent again
    for label in (["b"], None):
        with pytest.raises(HTTPException, match=r"409.*labelled it a"):
            desk.label(seen[0], label, "c")
    assert labels_on_disk() == dict(zip(seen, "ab" * 20, strict=True)) | {"000": "old"}


def test_undoing_a_correction_restores_the_tables_own_label(open_desk, tmp_path):
    desk, before = open_desk(), (tmp_path / "table.csv").read_bytes()
    desk.label("000", ["=new"], "old")
    assert labels_on_disk() == {"000": "=new"}
    assert "\n000,'=row 0,'=new\n" in (tmp_path / "labels.csv").read_text()
    open_desk().label("000", "old", "=new")
    assert (
        not (tmp_path / "labels.csv").exists() and (tmp_path / "table.csv").read_bytes() == before
    )


@pytest.mark.parametrize(
    ("label", "settings", "cause"),
    [
        (["Old"], {}, "letter case"),
        (["n/a"], {}, "may mean no label"),
        ([" "], {}, "needs a name"),
        (["a", "b"], {}, "one class"),
        (["a;b"], {"label_separator": ";"}, "read as something else"),
        (["unsure"], {"missing_labels": "unsure"}, "read as something else"),
    ],
)
def test_a_label_that_would_not_read_back_is_refused(open_desk, tmp_path, label, settings, cause):
    with pytest.raises(UserError, match=cause):
        open_desk(**settings).label("001", label, None)
    assert not (tmp_path / "labels.csv").exists()


def test_several_labels_and_none_read_back(open_desk):
    desk = open_desk(label_separator="|", literal_labels=True)
    assert [desk.label("001", ["b", "a"], None), desk.label("002", [], None)] == ["a|b", "[]"]
    found = labels_on_disk(label_separator="|", literal_labels=True)
    assert (found["001"], found["002"]) == ((("a", 1), ("b", 1)), ())


def test_a_failed_write_changes_nothing(open_desk, monkeypatch):
    desk = open_desk()
    desk.label("001", ["a"], None)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr("os.fsync", mock.Mock(side_effect=OSError))
        desk.label("002", ["a"], None)
    assert desk.status("tab")["labeled"] == 2 and "002" not in labels_on_disk()


def test_a_spreadsheets_edit_is_kept(open_desk, tmp_path):
    desk = open_desk()
    desk.label("001", ["a"], None)
    (tmp_path / "labels.csv").write_text("sku;sentence;label\r\n1;=row 1;edited\r\n")
    desk.label("002", ["b"], None)
    assert labels_on_disk() == {"000": "old", "001": "edited", "002": "b"}


@pytest.mark.parametrize(
    "content", ["sku,label,note\n001,a,mine\n", "sku,label\n001,a\n002,\n", "sku,label\nother,a\n"]
)
def test_a_file_that_would_lose_something_is_refused(open_desk, tmp_path, content):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(UserError, match=r"would not keep|no row of this id"):
        open_desk()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [("table.csv", "another purpose"), ("model/l.csv", "apart"), ("l.csv", "Another `label`")],
)
def test_the_command_refuses_a_file_that_is_in_use(open_desk, tmp_path, capsys, labels, cause):
    with folders.locked(epath.Path(tmp_path / ".l.csv.lock"), ""):
        assert run(["label", "--table=table.csv", f"--labels={labels}", "--output=model"]) == 1
    assert cause in capsys.readouterr().err


def test_every_tenth_row_is_random_and_the_others_are_suggested(open_desk):
    desk = open_desk()
    random, ranking = desk._order[:5], [id for id in desk._order[:100:-1] if id != "000"]
    desk.background.findings, asked = Findings(ranking=ranking), []
    for _ in range(49):
        asked.append(desk.turn("tab")["row"]["id"])
        desk.label(asked[-1], ["a"], None)
    assert asked[8::10] == random == desk._work().random
    assert [id for id in asked if id not in random] == ranking[:44]


def test_it_fits_before_all_is_encoded_and_finds_a_wrong_label(
    open_desk, siglip, tmp_path, monkeypatch
):
    monkeypatch.setattr("mixmatch_jax.few_labels.refitting._SECONDS_PER_CHUNK", 1e-9)
    table = pd.read_csv(photos.color_table(tmp_path, 90))[["image"]]
    truth = {str(row + 1): list(photos.COLORS)[row % 3] for row in range(90)}
    desk = open_desk(table, id_column=None, extractor=siglip)
    refitting, encoded = Refitting(desk._session, epath.Path(tmp_path / "model")), []
    for id in desk._order[:40]:
        desk.label(id, [truth[id]], None)
    wrong = desk._order[0]
    desk.label(wrong, ["red" if truth[wrong] != "red" else "green"], truth[wrong])
    desk._confirmed.clear()
    while not desk.background.findings.finished:
        found = desk.background.findings = refitting.step(desk._work())
        encoded += [found.encoded] * bool(found.saved)
    assert encoded[0] < 1 == encoded[-1] and not found.error
    assert [(each["id"], each["better"]) for each in desk.doubts()] == [(wrong, [truth[wrong]])]
    assert found.random[:2] == (40, 39 / 40)
    assert list(found.ranking) == mixmatch_jax.suggest(
        [table, "labels.csv"], 24, model=tmp_path / "model"
    )
    desk.label(wrong, desk.doubts()[0]["label"], desk.doubts()[0]["label"])
    assert not desk.doubts()
    resumed = Refitting(open_desk(table, id_column=None)._session, epath.Path(tmp_path / "model"))
    assert resumed._findings.curve == found.curve


def test_a_power_law_is_continued():
    def point(labels):
        accuracy = 1 - 2 * labels**-0.5
        return curve.Point(labels, accuracy, accuracy - 1e-4, accuracy + 1e-4)

    found = curve.forecast([point(labels) for labels in (12, 25, 50)])
    assert found.gain == pytest.approx(2 * 50**-0.5 - 0.2, abs=1e-4)
    flat = curve.forecast([point(50)._replace(labels=labels) for labels in (12, 25, 50)])
    assert flat.high < 1e-3


def test_dev_rows_are_neither_counted_nor_asked_for(open_desk):
    table = pd.DataFrame({"sentence": ["a\n'-b", *"cde"], "split": ["train"] + ["dev"] * 3})
    table["label"] = [None, "x", "y", None]
    desk = open_desk(table, id_column=None)
    desk.label(desk.turn("tab")["row"]["id"], ["x"], None)
    turn = open_desk(table, id_column=None).turn("tab")
    assert (turn["row"], turn["status"]["labeled"], turn["status"]["rows"]) == (None, 1, 1)


def settled(desk, refitting):
    while not (found := refitting.step(desk._work())).finished:
        pass
    desk.background.findings = found
    return found


@pytest.fixture
def colors(open_desk, siglip, tmp_path):
    """Opens a desk on pictures whose last 15 rows are labelled dev rows, with its refits."""

    def opened(**settings):
        table = pd.read_csv(photos.color_table(tmp_path, 90))[["image"]]
        table["split"] = ["train"] * 75 + ["dev"] * 15
        table["label"] = [None] * 75 + list(photos.COLORS) * 5
        desk = open_desk(table, id_column=None, **{"extractor": siglip} | settings)
        return desk, Refitting(desk._session, epath.Path(tmp_path / "model"))

    return opened


def test_the_curve_leaves_out_a_fit_without_labels(colors):
    desk, refitting = colors()
    assert settled(desk, refitting).saved == 0 and desk._session.model.accuracy is not None
    for row in range(21):
        desk.label(str(row + 1), [list(photos.COLORS)[row % 3]], None)
    assert [point.labels for point in settled(desk, refitting).curve] == [21]
    assert 0 <= desk.status("tab")["forecast"]["gain"] <= 1


def test_rows_keep_their_guesses_through_refits_and_many_skips(colors):
    desk, refitting = colors()
    earlier = settled(desk, refitting).ranking
    for row in range(3):
        desk.label(str(row + 1), [list(photos.COLORS)[row]], None)
    found = settled(desk, refitting)
    assert set(found.ranking) != set(earlier) and set(earlier) <= found.guesses.keys()
    for _ in range(65):
        row = desk.turn("tab")["row"]
        assert row["guesses"]
        desk.background._changed.clear()
        desk.skip(row["id"])
        assert desk.background._changed.is_set()
        settled(desk, refitting)


def test_undoing_the_only_label_drops_the_model(colors, vit):
    desk, refitting = colors(extractor=vit[1])
    desk.label("1", ["another class"], None)
    assert settled(desk, refitting).guesses
    desk.label("1", None, "another class")
    assert not settled(desk, refitting).guesses
