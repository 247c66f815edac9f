"""The labelling page in real Chromium."""

import os
import shutil

import pandas as pd
import pytest

import mixmatch_jax
from mixmatch_jax.cli.main import run
from tests import clips, photos
from tests.web import servers

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
MARKUP = "<a>which colour is it</a> red green blue <img/onerror=a>"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        assert not os.getenv("MIXMATCH_JAX_NEEDS_BROWSER")
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=90_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-quic"])
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert not errors


def shown(page):
    return page.locator("#row[data-id]").get_attribute("data-id")


def press(page, *keys, typing=""):
    """Presses keys that lead to another row, and returns the id of the one that was shown."""
    id = shown(page)
    page.keyboard.type(typing)
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_selector(f'#row:not([data-id="{id}"])', state="attached")
    return id


def on_disk(folder):
    return dict(pd.read_csv(folder / "labels.csv", dtype=str)[["id", "label"]].to_numpy().tolist())


def test_from_no_labels_to_a_model_through_a_kill(page, siglip, text_tower, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv(photos.color_table(tmp_path, 90))[["image"]].assign(sentence=MARKUP)
    table.to_csv("table.csv", index=False)
    truth = {str(row + 1): ["red", "green", "<b>blue"][row % 3] for row in range(90)}
    command = ["label", "--table=table.csv", "--labels=labels.csv", "--output=model"]
    command += [f"--extractor={siglip}", f"--text_towers={text_tower}"]
    before, given = (tmp_path / "table.csv").read_bytes(), []

    with servers.running(*command) as (process, client):
        page.goto(str(client.base_url))
        expect(page.locator("#sentence")).to_have_text(MARKUP)
        page.keyboard.press("Enter")  # there is nothing to accept yet
        skipped = press(page, "ArrowRight")
        given += [press(page, "Enter", typing=truth[shown(page)]) for _ in range(14)]
        mistaken = press(page, "Enter", typing="+re")  # a new class, though "red" would match
        assert on_disk(tmp_path)[mistaken] == "re"
        press(page, "ArrowLeft")
        assert shown(page) == mistaken and mistaken not in on_disk(tmp_path)
        given.append(press(page, "Enter", typing=truth[mistaken][:-1]))
        process.kill()
        process.wait()
        page.keyboard.press("1")
        expect(page.locator("#alert")).to_contain_text("cannot be reached")
        assert on_disk(tmp_path) == {id: truth[id] for id in given} and skipped not in given

    with servers.running(*command, port=client.base_url.port) as (process, client):
        expect(page.locator("#alert")).to_be_hidden()
        expect(page.locator("#saved")).to_have_text(
            "The model in model has learned from 15 labels."
        )
        given.append(press(page, "Enter", typing=truth[shown(page)]))
        given += [press(page, "Enter") for _ in range(4)]  # the model's guesses are right by now
        for _ in range(10):
            names = page.locator("#choices span").all_inner_texts()
            given.append(press(page, str(1 + names.index(truth[shown(page)]))))
        expect(page.locator("#count")).to_have_text("30 of 90 rows labelled")
        expect(page.locator("#accuracy")).to_have_text("100%")
        assert page.evaluate("document.querySelector('#pictures img').naturalWidth") == 40
        assert client.get("/pictures/..%2Ftable.csv").status_code == 404
        assert client.get("/doubts", headers={"Host": "other.test"}).status_code == 403

        wrong = press(page, "Enter", typing="red" if truth[shown(page)] != "red" else "green")
        expect(page.locator("#doubt-count")).to_have_text("1")
        page.click("text=Check labels")
        page.click(f"text=Change to {truth[wrong]}")
        expect(page.locator("#no-doubts")).to_be_visible()
        process.terminate()
        assert process.wait(120) == 0 and "from 31 labelled rows" in process.stdout.read()

    assert on_disk(tmp_path) == {id: truth[id] for id in [*given, wrong]}
    assert (tmp_path / "table.csv").read_bytes() == before
    assert run(["predict", "--model=model", "--table=table.csv", "--output=p.csv"]) == 0
    assert list(pd.read_csv("p.csv").prediction) == list(truth.values())
    towers = {"extractor": siglip, "text_towers": [text_tower]}
    again = mixmatch_jax.fit(["table.csv", "labels.csv"], **towers)
    assert again.summary == mixmatch_jax.load("model").summary


def test_several_labels_of_videos_and_classes_that_are_numbers(page, siglip, tmp_path):
    for row in range(3):
        clips.write_clip(tmp_path / f"{row}.mp4", clips.gray_frames(8, step=10 + row))
    photos.write_csv(tmp_path / "table.csv", [["video"], ["0.mp4"], ["1.mp4"], ["2.mp4"]])
    (tmp_path / "classes.txt").write_text("\n".join(map(str, range(300, 0, -1))))
    command = ["label", "--table=table.csv", "--labels=labels.csv", "--output=model", "--frames=4"]
    command += ["--label_separator=;", "--classes=classes.txt", f"--extractor={siglip}"]
    with servers.running(*command, cwd=tmp_path) as (_, client):
        page.goto(str(client.base_url))
        expect(page.locator("#pictures img")).to_have_count(4)
        page.keyboard.type("2\n271\n")
        first, second = press(page, "Enter"), press(page, "Enter")
        page.keyboard.press("ArrowRight")
        page.click("text=Show the 1 skipped row again")
        expect(page.locator("#row")).to_be_visible()
    assert on_disk(tmp_path) == {first: "2;271", second: "[]"}
