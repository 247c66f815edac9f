"""DataFrames as a classifier's input, and the tables that the commands write."""

import shlex

import openpyxl
import pandas as pd
import pytest

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.tables.writing import write_table
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.prediction import PREDICTIONS
from tests import photos

TRUTH = ["red", "green", "=blue"] * 20
FORMATS = {
    "csv": (lambda path: pd.read_csv(path, dtype=str), "to_csv", {}),
    "tsv": (lambda path: pd.read_csv(path, dtype=str, sep="\t"), "to_csv", {"sep": "\t"}),
    "xlsx": (lambda path: pd.read_excel(path, dtype=str), "to_excel", {}),
    "parquet": (pd.read_parquet, "to_parquet", {}),
    "jsonl": (
        lambda path: pd.read_json(path, lines=True, dtype=False),
        "to_json",
        {"orient": "records", "lines": True},
    ),
}


def read(path):
    return FORMATS[path.suffix[1:]][0](path)


def write(frame, path):
    _, writer, settings = FORMATS[path.suffix[1:]]
    getattr(frame, writer)(path, index=False, **settings)


def test_a_dataframe_gets_one_answer_per_row(fitted, monkeypatch):
    monkeypatch.chdir(fitted)
    model, frame = mixmatch_jax.load("model"), pd.read_csv("table.csv")[:5]
    assert model.predict(frame[["Title", "Photo"]]) == model.predict(frame) == TRUTH[:5]
    assert model.predict(frame[["Title"]], frame[["Photo"]]) == TRUTH[:5]
    assert model.predict(frame.iloc[1]) == ["green"]
    assert model.predict(frame[:0]) == []
    assert model.predict_proba(frame).shape == (5, 3) and len(model.embed(frame)) == 5
    with pytest.raises(UserError, match="no column 'photo'"):
        model.predict(frame[["Title"]])
    with pytest.raises(UserError, match="dictionary"):
        model.predict(frame.to_dict("list"))
    with pytest.raises(UserError, match="classes is a table"):
        mixmatch_jax.fit(frame, classes=frame[["Colour"]])


@pytest.mark.parametrize("suffix", FORMATS)
def test_predictions_have_their_suffixs_format_and_a_correction_is_kept(fitted, tmp_path, suffix):
    path = tmp_path / f"p.{suffix}"
    sources = [f"--model={fitted}/model", f"--table={fitted}/table.csv", f"--output={path}"]
    assert run(["predict", *sources]) == run(["predict", *sources]) == 0
    found = read(path)
    assert list(found.prediction.str.lstrip("'")) == TRUTH
    assert (found["p(red)"].astype(float) > 0.5).tolist() == [each == "red" for each in TRUTH]
    found.loc[58, "prediction"] = "red"
    write(found, path)
    before = path.read_bytes()
    assert run(["predict", *sources]) == 1 and path.read_bytes() == before
    path.unlink()
    assert run(["evaluate", *sources]) == run(["evaluate", *sources]) == 0
    assert read(path).iloc[-2, 1] == "green"


def test_a_correction_among_several_labels_is_kept(siglip, text_tower, tmp_path):
    table = pd.read_csv(photos.color_table(tmp_path, 24))
    table.assign(label=table.label + " and dog").to_csv(tmp_path / "table.csv", index=False)
    towers = {"extractor": siglip, "text_towers": [text_tower], "label_separator": " and "}
    mixmatch_jax.fit(tmp_path / "table.csv", tmp_path / "model", **towers)
    path = tmp_path / "p.csv"
    command = ["predict", f"--model={tmp_path}/model", f"--table={tmp_path}/table.csv"]
    assert run([*command, f"--output={path}"]) == run([*command, f"--output={path}"]) == 0
    path.write_text(path.read_text().replace("dog and red", "dog", 1))
    assert run([*command, f"--output={path}"]) == 1


@pytest.mark.parametrize(("command", "name"), [("predict", "p.xls"), ("embed", "v.csv")])
def test_a_suffix_that_cannot_be_honoured_is_refused(fitted, tmp_path, command, name):
    sources = [f"--model={fitted}/model", f"--table={fitted}/table.csv"]
    assert run([command, *sources, f"--output={tmp_path / name}"]) == 1
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_command_that_suggest_prints_runs(
    fitted, siglip, text_tower, tmp_path, monkeypatch, capsys, suffix
):
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv(fitted / "table.csv").assign(
        Colour=None, SKU=[f"{n:03}" for n in range(60)]
    )
    table.assign(Title="=red dog").to_csv("my table.csv", index=False)
    tables, shared = ["--table=my table.csv"], ["--count=9", f"--images={fitted}"]
    first = ["--id_column=SKU", "--sentence_column=Title", "--image_column=Photo"]
    first += ["--label_column=Colour", f"--extractor={siglip}", f"--text_towers={text_tower}"]
    for count, flags in ((9, first), (18, ["--model=model"])):
        path = tmp_path / f"next{count}.{suffix}"
        assert run(["suggest", *tables, *shared, *flags, f"--output={path}"]) == 0
        program, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])
        rows = read(path)
        assert list(rows) == ["SKU", "title", "photo", "colour", "suggestion"]
        labels = [TRUTH[int(id)].lstrip("=") for id in rows.SKU]
        write(
            rows.assign(
                title=rows.title.str.replace("=", "'=") if suffix == "xlsx" else rows.title,
                colour=labels,
            ),
            path,
        )
        assert program == "mixmatch-jax" and run(arguments) == 0
        assert f"from {count} labelled rows" in capsys.readouterr().out
        tables.append(f"--table={path}")


def test_any_text_comes_back_from_a_workbook(text_tower, tmp_path):
    table = pd.DataFrame({"sentence": ["=red\x0b dog", "tile_x0041_ cat", "007"]})
    mixmatch_jax.suggest(table, 3, tmp_path / "next.xlsx", text_towers=[text_tower])
    book = openpyxl.load_workbook(tmp_path / "next.xlsx")
    for row, label in enumerate("aab", 2):
        assert book.active.cell(row, 2).data_type == "s"
        book.active.cell(row, 3, label)
    book.save(tmp_path / "filled.xlsx")
    model = mixmatch_jax.fit([table, tmp_path / "filled.xlsx"], text_towers=[text_tower])
    assert "from 3 labelled rows" in model.summary


def test_an_edit_that_the_cells_do_not_show_is_kept(fitted, tmp_path):
    sources = [f"--model={fitted}/model", f"--table={fitted}/table.csv"]
    scored, predicted = tmp_path / "scored.csv", tmp_path / "p.xlsx"
    commands = [["evaluate", f"--output={scored}"], ["predict", f"--output={predicted}"]]
    assert [run([*command, *sources]) for command in commands] == [0, 0]
    scored.write_text(scored.read_text().replace("green", "red", 1))
    book = openpyxl.load_workbook(predicted)
    book.create_sheet("notes")["A1"] = "Row 3 is wrong."
    book.save(predicted)
    assert [run([*command, *sources]) for command in commands] == [1, 1]


def test_the_printed_command_keeps_the_listed_classes(text_tower, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sentences = ["red dog", "green dog", "red cat", "green cat"]
    pd.DataFrame({"sentence": sentences, "label": ["NA", "EU", None, None]}).to_csv("table.csv")
    (tmp_path / "classes.txt").write_text("NA\nEU\nAsia\n")
    flags = {"classes": "classes.txt", "literal_labels": True, "text_towers": [text_tower]}
    mixmatch_jax.fit("table.csv", "model", **flags)
    assert (
        run(["suggest", "--table=table.csv", "--model=model", "--count=1", "--output=n.csv"]) == 0
    )
    assert run(shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0
    assert list(mixmatch_jax.load("model").task.classes) == ["Asia", "EU", "NA"]


def test_parquet_takes_numbers_after_many_empty_ones(tmp_path):
    rows = [["id", "p(a)"], *[["x", float("nan")]] * 20_000, ["y", 0.25]]
    write_table(tmp_path / "p.parquet", PREDICTIONS, rows)
    assert pd.read_parquet(tmp_path / "p.parquet")["p(a)"].sum() == 0.25
