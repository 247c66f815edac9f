"""Downloads and caches that go wrong, with the real client and a Hub on loopback."""

import errno
import hashlib
import http.server
import json
import os
import shutil
import threading
import time

import huggingface_hub
import pytest
from etils import epath

from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.errors import UserError

NAME, COMMIT = "maker/model", "a" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.folder`. `server.refusal` is a status and headers to answer with instead."""

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        files = {
            each.relative_to(server.folder).as_posix(): each.read_bytes()
            for each in server.folder.rglob("*.*")
        }
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if server.refusal:
            (status, headers), body = server.refusal, b""
        elif "/tree/" in path:
            tree = [{"type": "file", "path": n, "size": len(b), "oid": n} for n, b in files.items()]
            body = json.dumps(tree).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
        else:
            body = files[path.partition(f"{COMMIT}/")[2]]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and not (server.drops and path.endswith(".safetensors")):
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(text_tower, tmp_path, monkeypatch):
    """Holds a sentence-transformer that has a prompt and scales its vectors to length 1."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder = shutil.copytree(text_tower, tmp_path / "served")
    server.refusal, server.drops = None, False
    server.snapshot = tmp_path / "cache/models--maker--model/snapshots" / COMMIT
    files = {
        "modules.json": [{"type": "sentence_transformers.models.Normalize", "path": "2"}],
        "config_sentence_transformers.json": {"prompts": {"q": "a "}, "default_prompt_name": "q"},
    }
    for name, content in files.items():
        (server.folder / name).write_text(json.dumps(content))
    address = f"http://127.0.0.1:{server.server_port}"
    constants = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def use_a_cache_that_transformers_filled(hub, monkeypatch):
    absent = shutil.ignore_patterns("trees", "modules.json", "config_sentence_transformers.json")
    other = shutil.copytree(hub.snapshot.parents[2], hub.folder.with_name("other"), ignore=absent)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(other))


def test_the_files_that_a_cache_lacks_are_fetched(hub, monkeypatch):
    recorded = TextEncoder(NAME).extractor
    use_a_cache_that_transformers_filled(hub, monkeypatch)
    again = TextEncoder(recorded)
    assert again.extractor == recorded and (again.config.normalize, again.config.prompt) == (
        1,
        "a ",
    )


def test_a_partial_cache_is_named_as_the_cause_offline(hub, monkeypatch, messages):
    recorded = TextEncoder(NAME).extractor
    use_a_cache_that_transformers_filled(hub, monkeypatch)
    go_offline(monkeypatch)
    with pytest.raises(UserError, match="only some files of maker/model"):
        TextEncoder(recorded)
    TextEncoder(NAME)
    assert "whether maker/model has a modules.json" in messages[-1]


def test_a_cache_that_release_0_2_filled_serves_offline(hub, monkeypatch, messages):
    TextEncoder(NAME)
    (hub.snapshot / "config_sentence_transformers.json").unlink()
    go_offline(monkeypatch)
    recorded = TextEncoder(NAME).extractor
    assert TextEncoder(recorded).extractor == recorded
    [warning] = messages
    assert "any prompt in it is not applied" in warning


def test_shards_are_fetched_by_their_index_and_stray_weights_are_not(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "part.safetensors")
    (hub.folder / "model_old.safetensors").write_text("stray")
    index = {"weight_map": {"all": "part.safetensors"}}
    (hub.folder / "model.safetensors.index.json").write_text(json.dumps(index))
    TextEncoder(NAME)
    assert [each.name for each in hub.snapshot.glob("*.safetensors")] == ["part.safetensors"]


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (403, "GatedRepo", "is gated; accept its terms .*hf auth login"),
        (401, "RepoNotFound", "does not exist or is private; .*hf auth login"),
        (429, "", "rate limit .*; wait"),
        (503, "", "error 503; try again later"),
    ],
)
def test_a_refusal_is_explained(hub, status, code, message):
    hub.refusal = status, {"X-Error-Code": code}
    with pytest.raises(UserError, match=message):
        TextEncoder(NAME)


def test_a_download_that_keeps_dropping_is_explained_and_can_be_repeated(hub):
    hub.drops = True
    with pytest.raises(UserError, match=r"kept breaking off .*run this again"):
        TextEncoder(NAME)
    hub.drops = False
    TextEncoder(NAME)


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk_under_the_hubs_cache_is_named(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.file_download, "http_get", full_disk)
    with pytest.raises(UserError, match=rf"{tmp_path}/cache \(No space left.*HF_HUB_CACHE"):
        TextEncoder(NAME)


def test_a_full_disk_under_the_cache_of_vectors_is_named(text_tower, tmp_path, monkeypatch):
    monkeypatch.setattr(type(epath.Path(tmp_path)), "write_bytes", full_disk)
    with pytest.raises(UserError, match=rf"{tmp_path} cannot be written \(No space left.*--cache"):
        TextEncoder(str(text_tower)).vectors(["a dog"], VectorCache(tmp_path))
