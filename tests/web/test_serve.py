"""`serve`, against `predict` and against its limits."""

import base64
import concurrent.futures
import io
import shutil
import socket
import subprocess
import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from starlette.exceptions import HTTPException

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.errors import UserError
from mixmatch_jax.web import batching, hosting
from tests import processes
from tests.web import servers

TOKEN = "s3+cret"


def row_of(folder, index, sentence="which colour is it"):
    content = (folder / f"{index}.png").read_bytes()
    return {"sentence": sentence, "images": [base64.encodebytes(content).decode()]}


@pytest.fixture(scope="module")
def client(fitted):
    model, token = f"--model={fitted}/model", {"MIXMATCH_JAX_TOKEN": TOKEN}
    with servers.running("serve", model, "--allowed_hosts=Shop.test", env=token) as (_, client):
        servers.wait_until_ready(client)
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


def test_concurrent_callers_get_the_answers_of_predict_beside_bad_rows(client, fitted):
    table = pd.read_csv(fitted / "table.csv")
    table.loc[::2, "Title"] = "a dog sits on the left"
    expected = mixmatch_jax.predict_table(
        fitted / "model", table, mixmatch_jax.Options(images=fitted)
    )
    cut = base64.b64encode((fitted / "0.png").read_bytes()[:-600]).decode()  # fails only late

    def ask(index):
        rows = [row_of(fitted, index, expected[index].sentence)]
        return client.post("/predict", json={"rows": rows + [{"images": [cut]}] * (index % 7 == 3)})

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        responses = list(threads.map(ask, range(60)))
    for index, (response, wanted) in enumerate(zip(responses, expected, strict=True)):
        if index % 7 == 3:
            assert response.status_code == 422
            assert [each["row"] for each in response.json()["problems"]] == [1]
            continue
        [found] = response.json()["predictions"]
        assert (found["prediction"], found["review"]) == (wanted.prediction, wanted.review)
        assert found["confidence"] == pytest.approx(wanted.confidence, abs=1e-5)
        assert found["probabilities"] == pytest.approx(wanted.probabilities, abs=1e-5)
    assert {each.review for each in expected} == {False, True}


def test_an_upload_equals_json(client, fitted):
    as_json = client.post("/predict", json={"rows": [row_of(fitted, 1, "é")]}).json()
    files = {"images": (fitted / "1.png").read_bytes()}
    assert client.post("/predict/upload", data={"sentence": "é"}, files=files).json() == as_json
    misspelt = client.post("/predict/upload", data={"sentence": "é"}, files={"image": b"x"})
    assert misspelt.status_code == 422 and "image" in misspelt.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({}, "no sentence and no picture"),
        ({"images": ["aGVsbG8="]}, "damaged"),
        ({"images": ["http://127.0.0.1:9/a.png"]}, "no path or URL"),
        ({"image": ["aGVsbG8="], "sentence": "a"}, "image"),
        ({"sentence": ["a"]}, "sentence"),
        ({"sentence": "a" * 100_001}, "100000"),
    ],
)
def test_a_bad_row_is_named(client, fitted, row, cause):
    response = client.post("/predict", json={"rows": [row_of(fitted, 0), row]})
    [problem] = response.json()["problems"]
    assert (response.status_code, problem["row"]) == (422, 1) and cause in problem["problem"]
    assert len(response.content) < 1000


def test_features_are_no_picture(client):
    np.savez(file := io.BytesIO(), features=np.ones((2, 3)), boxes=np.zeros((2, 4)))
    rows = [{"sentence": "a"}, {"images": [base64.b64encode(file.getvalue()).decode()]}]
    [problem] = client.post("/predict", json={"rows": rows}).json()["problems"]
    assert problem["row"] == 1 and "file of features" in problem["problem"]


def test_a_path_is_not_opened(client, fitted):
    for name in (str(fitted / "0.png"), base64.b64encode(bytes(fitted / "0.png")).decode()):
        assert client.post("/predict", json={"rows": [{"images": [name]}]}).status_code == 422


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer s3cre"}, 401),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test", "Origin": "http://localhost.other.test"}, 403),
        ({"Host": "shop.test:80", "Origin": "https://shop.test:80"}, 200),
        ({"Host": "[::1]:80"}, 200),
    ],
)
def test_who_is_answered(client, headers, status):
    assert client.post("/predict", json={"rows": []}, headers=headers).status_code == status


def test_a_browser_trades_the_token_for_a_cookie(client):
    nobody = {"Authorization": ""}
    assert client.get("/docs?token=wrong", headers=nobody).status_code == 401
    page = client.get(f"/docs?token={TOKEN}", headers=nobody, follow_redirects=True)
    client.cookies.clear()
    assert page.url.query == b"" and "POST /predict/upload" in page.text
    assert (
        "://" not in page.text and "default-src 'self'" in page.headers["content-security-policy"]
    )


def test_large_requests_are_refused(client):
    assert client.post("/predict", json={"rows": [{"sentence": "a"}] * 257}).status_code == 422
    assert client.post("/predict", content=(bytes(2**20) for _ in range(33))).status_code == 413
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {2**40}"
        connection.sendall(f"POST /predict HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)  # before any of the body is sent


def test_another_address_needs_a_token(fitted, capsys, monkeypatch):
    monkeypatch.setattr(hosting.Address, "listen", None)
    assert run(["serve", f"--model={fitted}/model", "--host=0.0.0.0"]) == 1
    assert "needs a token" in capsys.readouterr().err


def test_refits_drop_no_request_and_a_stop_is_clean(fitted, siglip, text_tower, tmp_path):
    shutil.copytree(fitted / "model", tmp_path / "model")
    table = pd.read_csv(fitted / "table.csv").set_axis(["sentence", "image", "label"], axis=1)
    towers = {"extractor": siglip, "text_towers": [text_tower], "images": fitted}
    answers, done = [], threading.Event()
    with servers.running("serve", f"--model={tmp_path}/model") as (process, client):

        def keep_asking():
            while not done.is_set():
                response = client.post("/predict", json={"rows": [row_of(fitted, 0)]})
                answers.append(response.json()["predictions"][0]["prediction"])

        servers.wait_until_ready(client)
        with concurrent.futures.ThreadPoolExecutor() as threads:
            asking = threads.submit(keep_asking)
            try:
                for name in ("crimson", "scarlet"):
                    mixmatch_jax.fit(table.replace("red", name), tmp_path / "model", **towers)
                    processes.wait_until(lambda name=name: answers[-1:] == [name] or asking.done())
                (tmp_path / "model/model.json").write_text("{")
                count = len(answers)
                processes.wait_until(lambda: len(answers) > count + 100 or asking.done())
            finally:
                done.set()
            asking.result()
        process.terminate()
        assert process.wait(60) == 0
    assert list(dict.fromkeys(answers)) == ["red", "crimson", "scarlet"]


def test_waiting_requests_share_a_batch_until_the_queue_is_full(fitted):
    model, batches = mixmatch_jax.load(fitted / "model"), []
    compiled, entered, go_on = threading.Event(), threading.Event(), threading.Event()

    def answers(sentences, *arguments, **settings):
        batches.append(len(sentences))
        entered.set()
        go_on.wait(60)
        return model.answers(sentences, *arguments, **settings)

    held = types.SimpleNamespace(task=model.task, config=model.config, answers=answers)
    held.warmed_up = lambda: compiled.wait(60) and held
    with batching.Batcher(fitted / "model", lambda: None, lambda _: held, 0.95) as batcher:
        with pytest.raises(HTTPException, match=r"503.*loaded"):
            batcher.submit([batching.Row("red", [])])
        compiled.set()
        processes.wait_until(lambda: batcher.model)
        batcher.submit([batching.Row("red", [])])
        entered.wait(60)
        words = ["red", "blue", "a dog", "green"] * 256
        waiting = [batcher.submit([batching.Row(word, [])]) for word in words]
        with pytest.raises(HTTPException, match=r"503.*full"):
            batcher.submit([batching.Row("red", [])])
        go_on.set()
        found = [list(each.result(60)[0]["probabilities"].values()) for each in waiting]
    assert batches == [1] + [64] * 16
    assert_allclose(found, model.predict_proba(words), atol=1e-5)


STOPPED_WHILE_LOADING = """
import os, signal, sys, time, jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.web import batching

def for_ever(_):
    step = jax.jit(lambda x: x @ x)
    x = step(jax.numpy.eye(200))
    while not callable(signal.getsignal(signal.SIGTERM)):  # until the server handles it
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGTERM)
    while True:
        step(x).block_until_ready()

Classifier.warmed_up, batching._SECONDS_TO_STOP = for_ever, 0.1
sys.exit(run(sys.argv[1:]))
"""


def test_a_stop_during_a_long_load_is_clean(fitted):
    command = [sys.executable, "-c", STOPPED_WHILE_LOADING, "serve", f"--model={fitted}/model"]
    subprocess.run([*command, "--port=0"], env=processes.environment(), timeout=120, check=True)


def test_a_model_that_cannot_be_loaded_ends_the_command(fitted, capsys, text_tower):
    assert run(["serve", f"--model={fitted}/model", f"--extractor={text_tower}", "--port=0"]) == 1
    assert "not supported as a picture tower" in capsys.readouterr().err
    with hosting.Address(port=0).listen() as taken, pytest.raises(UserError, match="--port"):
        hosting.Address(port=taken.getsockname()[1]).listen()
