"""Every command reads a table in one way, and a label stays with its row's content."""

import json
import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.evaluation import evaluate, evaluate_table
from tests import photos

WORDS = ["red dog", "green dog", "red cat", "green cat"]


@pytest.fixture
def towers(siglip, text_tower):
    return {"extractor": siglip, "text_towers": [text_tower]}


def frame(**columns):
    return pd.DataFrame(columns)


def unlabeled(tables, towers, **flags):
    return sorted(mixmatch_jax.suggest(tables, 99, **towers, **flags))


def pictures(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photos.picture(seed=seed).save(folder / name)
    return names


@pytest.mark.parametrize(
    "sentences", [["green cow", "red cow"], WORDS[1::-1], ["red dog?", "green dog 👎"]]
)
def test_another_exports_labels_do_not_go_onto_these_rows(towers, sentences):
    january = frame(id=[1, 2, 3, 4], sentence=WORDS)
    february = frame(id=[1, 2], sentence=sentences, label=["a", "b"])
    with pytest.raises(UserError, match=r"row 1: '1', row 2: '2'\] .* other content in that row"):
        mixmatch_jax.fit([january, february], **towers)


@pytest.mark.parametrize("with_ids", [True, False])
def test_pictures_of_one_name_are_told_apart_by_their_content(towers, tmp_path, with_ids):
    for month, seed in (("january", 0), ("february", 9)):
        names = pictures(tmp_path / month, [f"item{n}/front.png" for n in range(3)], seed)
        table = frame(id=[1, 2, 3], image=names, label=["a", "b", None])
        table.to_csv(tmp_path / month / "labels.csv", index=False)
    first = tmp_path / "january/table.csv"
    table[["id", "image"][not with_ids :]].to_csv(first, index=False)
    assert unlabeled([first, tmp_path / "january/labels.csv"], towers) == ["3"]
    with pytest.raises(UserError, match="other content"):
        unlabeled([first, tmp_path / "february/labels.csv"], towers)
    moved = shutil.copy(tmp_path / "january/labels.csv", tmp_path)
    assert unlabeled([first, moved], towers) == ["3"]
    table.assign(image=names[::-1])[["id", "image"][not with_ids :]].to_csv(first, index=False)
    with pytest.raises(UserError, match=r"\[line 2: '1'\] .* other content"):
        unlabeled([first, moved], towers)


@pytest.mark.parametrize(
    ("ids", "rewritten"),
    [
        (["1.1", "1.10"], "1.1"),
        (["7", "007"], "7"),
        (["4006381333931", "4006381333948"], "4.00638E+12"),
        (["4006381333931", "4006381333948"], "4,00638E+12"),
        (["1234567890123456001", "1234567890123456789"], "1234567890123450000"),
        (["3-5", "3-4"], "04-Mar"),
    ],
)
def test_an_id_that_a_spreadsheet_rewrote_is_found_by_content_or_refused(towers, ids, rewritten):
    table = frame(id=ids, sentence=WORDS[:2])
    later = frame(id=[rewritten], sentence=["Green  dog"], label=["a"])
    assert unlabeled([table, later], towers) == ids[:1]
    with pytest.raises(UserError, match="spreadsheet"):
        unlabeled([table, later[["id", "label"]]], towers)


def test_a_first_table_whose_ids_were_rounded_names_the_cause(towers):
    with pytest.raises(UserError, match="repeated, as a spreadsheet has rounded it"):
        unlabeled(frame(id=["4.00638E+12"] * 2, sentence=WORDS[:2]), towers)


def test_copies_that_differ_in_case_and_spacing_are_one_group(towers, tmp_path):
    table = frame(sentence=["Red dog", "red  dog", "RED DOG"] * 4, label=list("ab") * 6)
    mixmatch_jax.fit(table, tmp_path, **towers)  # in one group, no label can be held out
    assert json.loads((tmp_path / "fit.json").read_text())["accuracy"] is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": ["a", "b", "None", "None"]}, "'None' may mean no label"),
        ({"id": [1, 2, 3, 3]}, "the id '3' is repeated"),
        ({"split": ["train", "train", "train", "trian"]}, "the split 'trian'"),
        ({"sentence": [*WORDS[:3], "a" * 100_001]}, "longer than 100,000"),
    ],
)
def test_drop_missing_excuses_no_mistake(towers, columns, message):
    table = frame(**{"sentence": WORDS, "label": list("abab")} | columns)
    with pytest.raises(UserError, match=message):
        mixmatch_jax.fit(table, drop_missing=True, **towers)


def test_blank_rows_that_repeat_an_id_go_and_the_full_row_stays(towers):
    table = frame(
        handle=["mug", "mug", "cup", "hat"], sentence=["red", None, "cow", "dog"], spare=1
    )
    later = frame(handle=["mug"], label=["a"])
    flags = {"id_column": "handle", "drop_missing": True}
    assert unlabeled(table, towers, **flags) == ["cup", "hat", "mug"]
    assert unlabeled([table, later], towers, **flags) == ["cup", "hat"]


@pytest.mark.parametrize(
    ("labels", "classes", "match"),
    [
        (["1.1", "1.10"], None, "'1.1' and '1.10'"),
        (["red", "red."], None, "'red' and 'red.'"),
        (["red", "ｒｅｄ"], None, "'red' and 'ｒｅｄ'"),
        (["T-shirt", "Tshirt"], None, "'T-shirt' and 'Tshirt'"),
        (["Belts", "Tshirt"], ["Belts", "Tshirts"], "'Tshirt' for 'Tshirts'"),
        (["Belts", "Sandles"], ["Belts", "Sandals"], "'Sandles' for 'Sandals'"),
    ],
)
def test_a_near_match_is_refused_unless_it_is_meant(towers, labels, classes, match):
    table = frame(sentence=WORDS, label=labels * 2)
    with pytest.raises(UserError, match=match):
        mixmatch_jax.fit(table, classes=classes, **towers)
    model = mixmatch_jax.fit(table, classes=classes, literal_labels=True, **towers)
    assert set(model.classes) == {*labels, *(classes or ())}


def test_evaluate_knows_a_number_of_the_model_and_refuses_a_misspelt_class(towers, tmp_path):
    mixmatch_jax.fit(frame(sentence=WORDS, label=["2.5", "red"] * 2), tmp_path, **towers)
    scores = evaluate_table(tmp_path, frame(sentence=WORDS, label=["2.50", "red"] * 2))
    assert scores["unknown_classes"] == []
    with pytest.raises(UserError, match=r"'Red\.' for 'red'"):
        evaluate_table(tmp_path, frame(sentence=WORDS, label=["2.5", "Red."] * 2))


@pytest.mark.parametrize("flags", [{}, {"label_separator": ";"}])
def test_label_studios_choices_are_several_labels(towers, flags):
    labels = ["late", json.dumps({"choices": ["late", "dear"]}), "dear", {"choices": ["dear"]}]
    whole = frame(id=range(4), sentence=WORDS, label=labels)
    for tables in (whole, [whole.assign(label=["late", None, None, None]), whole[1:]]):
        model = mixmatch_jax.fit(tables, **towers, **flags)
        assert (model.classes, model.task.kind) == (("dear", "late"), "multiple")


@pytest.mark.parametrize(
    "prefix", ["/data/upload/1/", "C:\\shop\\photos\\", "\\\\nas\\", "/data/local-files/?d="]
)
def test_another_machines_paths_are_found_under_images(towers, tmp_path, prefix):
    names = pictures(tmp_path / "here", ["red.png", "a/front.png", "b/front.png"])
    local, foreign = frame(image=names), frame(image=[prefix + name for name in names])
    model = mixmatch_jax.fit(foreign.assign(label=list("abb")), images=tmp_path, **towers)
    wanted = mixmatch_jax.fit(local.assign(label=list("abb")), images=tmp_path / "here", **towers)
    assert (model.saved.weights["head/kernel"] == wanted.saved.weights["head/kernel"]).all()
    for ambiguous in (["front.png"], ["x/red.png", "y/red.png"]):
        with pytest.raises(UserError, match="several pictures"):
            unlabeled(frame(image=[prefix + name for name in ambiguous]), towers, images=tmp_path)


@pytest.mark.parametrize("link", ["image", "group"])
def test_evaluate_counts_the_rows_that_are_related_to_training(towers, tmp_path, capsys, link):
    names = pictures(tmp_path, [f"{n}.png" for n in range(8)])
    table = frame(sentence=WORDS * 2, image=names, label=list("ab") * 4)
    table["split"] = ["train"] * 4 + ["test"] * 4
    table.loc[4:5, "sentence"] = "a cow"
    table[link] = [names[n] for n in (0, 1, 2, 3, 0, 1, 6, 7)]
    table.to_csv(tmp_path / "table.csv", index=False)
    model = mixmatch_jax.fit(tmp_path / "table.csv", tmp_path / "model", **towers)
    prepare(
        "table",
        tmp_path / "table.csv",
        tmp_path / "store",
        Options(extractor=str(towers["extractor"])),
    )
    predicted = model.predict(table.sentence[6:], [tmp_path / name for name in names[6:]])
    for scores in (
        evaluate_table(tmp_path / "model", tmp_path / "table.csv"),
        evaluate(tmp_path / "model", tmp_path / "store", "test"),
    ):
        assert (scores["trained_on"], scores["related_to_training"]) == (0, 2)
        assert scores["accuracy_on_unrelated"] == (table.label[6:] == predicted).mean()
    assert run(["evaluate", f"--model={tmp_path}/model", f"--table={tmp_path}/table.csv"]) == 0
    assert "2 scored rows share their content, a picture or a group" in capsys.readouterr().err


def mostly(usual, rare):
    return st.sampled_from(usual * 12 + rare)


ROWS = st.fixed_dictionaries(
    {
        "sentence": mostly(["red dog", "Red  Dog", "a cat", "cow", None], []),
        "image": mostly(["0.png", "1.png", "copy.png", "2.png", None], ["gone.png", "0.png;2.png"]),
        "label": mostly(["a", "b", None], ["None", "A", "a;b", "-1"]),
        "id": mostly([None], [1, 1, ""]),
        "group": mostly([None, None, "x", "y"], []),
        "split": mostly([None, "train", "dev"], ["trian"]),
    }
)
FLAGS = st.fixed_dictionaries(
    {"drop_missing": st.booleans(), "literal_labels": mostly([False], [True] * 4)},
    optional={"label_separator": st.just(";"), "missing_labels": st.just(("-1", "None"))},
)


@settings(max_examples=60)
@given(st.lists(ROWS, min_size=1, max_size=8), FLAGS, st.sets(mostly(["image", "group"], ["id"])))
def test_fit_and_prepare_get_the_same_rows_groups_and_errors(
    tmp_path_factory, siglip, text_tower, rows, flags, left_out
):
    folder = tmp_path_factory.mktemp("same")
    shutil.copy(folder / pictures(folder, ["0.png", "1.png", "2.png"])[0], folder / "copy.png")
    table = pd.DataFrame(rows)
    table["id"] = [number if row["id"] is None else row["id"] for number, row in enumerate(rows)]
    table.drop(columns=list(left_out)).to_csv(path := folder / "table.csv", index=False)

    def by_fit():
        session = mixmatch_jax.Session(path, extractor=siglip, text_towers=[text_tower], **flags)
        return session.table.task, session.table.examples

    def by_prepare():
        has_pictures = "image" not in left_out and table.image.notna().any()
        prepare(
            "table",
            path,
            folder / "store",
            Options(extractor=str(siglip) if has_pictures else None, **flags),
        )
        store = open_store(folder / "store")
        return store.task, [each for split in store.splits.values() for each in split]

    def outcome(command):
        try:
            task, examples = command()
        except UserError as error:
            return str(error)
        return task, set(examples)

    assert outcome(by_fit) == outcome(by_prepare)


def test_a_later_tables_inputs_count_under_another_name(towers, tmp_path):
    names = pictures(tmp_path, ["0.png", "1.png"])
    first = frame(id=[1, 2], sentence=WORDS[:2], image=names, title=["x", "y"])
    later, flags = frame(id=[1], label=["a"]), {"images": tmp_path}
    for same in ({"text": WORDS[0]}, {"photo": names[0]}, {"title": "x"}, {"comment": "unsure"}):
        assert unlabeled([first, later.assign(**same)], towers, **flags) == ["2"]
    for other in ({"text": WORDS[1]}, {"photo": names[1]}):
        with pytest.raises(UserError, match="other content"):
            unlabeled([first, later.assign(**other)], towers, **flags)


def test_another_machines_path_does_not_take_another_rows_picture(towers, tmp_path):
    names = [*pictures(tmp_path, ["item7/front.png"]), "C:\\shop\\item9\\front.png"]
    with pytest.raises(UserError, match="several pictures"):
        unlabeled(frame(image=names), towers, images=tmp_path)


def test_many_rounded_barcodes_find_their_rows():
    sentences = [f"item {n}" for n in range(3000)]
    first = frame(id=[str(4006381000000 + n) for n in range(3000)], sentence=sentences)
    later = frame(id="4.00638E+12", sentence=sentences[::-1], label=["odd", "even"] * 1500)
    labels = [entry.label for entry in open_table([first, later], Options()).entries]
    assert labels == ["even", "odd"] * 1500
    with pytest.raises(UserError, match="other content"):
        open_table([first, later[:1].assign(sentence="a cow")], Options())


def test_ids_that_no_spreadsheet_has_rewritten_are_taken_as_they_are(towers):
    ids = ["1234567890123450000", "1234567890123450001", "SKU-2"]
    first = frame(id=ids, sentence=WORDS[:3])
    assert unlabeled([first, frame(id=ids[:2], label=["a", "b"])], towers) == ids[2:]
    with pytest.raises(UserError, match="no row of this id"):
        unlabeled([first, frame(id=["SKU-3"], sentence=WORDS[2], label="a")], towers)


def test_a_stray_animation_is_one_picture_where_there_are_no_videos(towers, tmp_path):
    names = pictures(tmp_path, ["0.png", "1.png"])
    stills = [photos.picture(seed=seed) for seed in range(3)]
    stills[0].save(tmp_path / "a.gif", save_all=True, append_images=stills[1:], duration=100)
    table = frame(image0=names, image1=["a.gif", names[0]], label=["a", "b"])
    model = mixmatch_jax.fit(table, images=tmp_path, **towers)
    assert (model.task.num_images, model.task.ordered) == (2, True)
    single = mixmatch_jax.fit(frame(image=names, label=["a", "b"]), images=tmp_path, **towers)
    first_frame = Image.open(tmp_path / "a.gif").convert("RGB")
    assert (single.embed(images=[tmp_path / "a.gif"]) == single.embed(images=[first_frame])).all()


def test_a_sentence_relates_rows_without_pictures_across_groups(text_tower, tmp_path):
    table = frame(
        sentence=[*WORDS, "Red  Dog", "a cow"], label=list("ababab"), group=list("uvwxyz")
    )
    table.assign(split=["train"] * 4 + ["test"] * 2).to_csv(tmp_path / "table.csv", index=False)
    mixmatch_jax.fit(tmp_path / "table.csv", tmp_path / "model", text_towers=[text_tower])
    assert evaluate_table(tmp_path / "model", tmp_path / "table.csv")["related_to_training"] == 1
