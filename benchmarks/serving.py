"""Times `serve` under concurrent clients, beside `predict` and beside PyTorch behind FastAPI.

    python -m benchmarks.serving --table=table.csv

The table has the columns `sentence`, `image` and `label`, and at least 300 rows. The default towers
are fitted on 120 of them. This reads /proc, and so runs only on Linux.
"""

import base64
import contextlib
import http.client
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags

from benchmarks.isolation import ROOT, Process
from benchmarks.table_rows import read_rows, write_rows
from benchmarks.turns import Spread, speedup, take_turns, timed

_TABLE = flags.DEFINE_string("table", None, "A CSV file of labelled rows.", required=True)
_ROWS = flags.DEFINE_integer("rows", 160, "Rows in each timed turn.")
_ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed turns for each contender.")
_REQUESTS = flags.DEFINE_integer("requests", 2000, "Requests during which the model is refitted.")
_PYTHON = flags.DEFINE_string("python", sys.executable, "The Python to time this project under.")
_CLIENTS, _REFITS, _QUIET_SECONDS = 16, 5, 15


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self._pid = process.pid
        self._port = int(re.findall(r":([0-9]+)", process.stdout.readline())[-1])
        while True:
            with contextlib.suppress(RuntimeError, ConnectionError):
                self.call("GET", "/health")
                break
            time.sleep(0.2)

    def call(self, method: str, path: str, body: str | None = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            if (response := connection.getresponse()).status != 200:
                raise RuntimeError(response.read())
            return json.load(response)

    def answers(self, bodies: Sequence[str], after: Callable[[], object] = bool) -> list[Any]:
        def ask(body: str) -> Any:
            [answer] = self.call("POST", "/predict", body)["predictions"]
            after()
            return answer

        with ThreadPoolExecutor(_CLIENTS) as clients:
            return list(clients.map(ask, bodies))

    def megabytes(self) -> int:
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) // 1000


@contextlib.contextmanager
def _serving(*command: str) -> Iterator[Server]:
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def _body(sentence: str, picture: str) -> str:
    content = base64.b64encode(Path(picture).read_bytes()).decode()
    return json.dumps({"rows": [{"sentence": sentence, "images": [content]}]})


def _endure(ours: Server, bodies: Sequence[str], refit: Callable[[int], None]) -> dict[str, Any]:
    """Any request that fails ends the benchmark."""
    megabytes, done = list[int](), threading.Condition()

    def count() -> None:
        with done:
            megabytes.append(ours.megabytes())
            done.notify()

    with ThreadPoolExecutor() as threads:
        asked = [bodies[index % len(bodies)] for index in range(_REQUESTS.value)]
        asking = threads.submit(ours.answers, asked, count)
        for number in range(_REFITS):
            with done:
                due = len(asked) * number // (_REFITS + 1)
                done.wait_for(lambda due=due: len(megabytes) > due or asking.done(), 600)
            refit(121 + number)
        of_one_row = {each["confidence"] for each in asking.result()[:: len(bodies)]}
    tenths = [int(np.median(each)) for each in np.array_split(megabytes, 10)]
    return {"models seen": len(of_one_row), "megabytes in each tenth of the requests": tenths}


def main(_: list[str]) -> None:
    program, rows = [_PYTHON.value, "-m", "mixmatch_jax"], read_rows(_TABLE.value)[-_ROWS.value :]
    bodies, results = [_body(*row) for row in rows], {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def refit(labels: int) -> None:
            table = pd.read_csv(_TABLE.value, dtype=str)[["sentence", "image", "label"]][:140]
            table.assign(label=table.label[:labels]).to_csv(f"{folder}/few.csv", index=False)
            settings = [
                f"--images={Path(_TABLE.value).resolve().parent}",
                f"--cache={folder}/cache",
            ]
            command = ["fit", f"--table={folder}/few.csv", f"--output={folder}/model", *settings]
            subprocess.run([*program, *command], cwd=ROOT, check=True, capture_output=True)

        refit(120)
        write_rows(Path(folder, "rows.csv"), rows)
        ours = stack.enter_context(
            _serving(*program, "serve", f"--model={folder}/model", "--port=0")
        )
        with (
            Process(_PYTHON.value) as batch,
            _serving(sys.executable, "-m", "benchmarks.serving_torch", *rows[0]) as peer,
        ):
            batch.call(
                "benchmarks.encoding_jax:WholeTable", f"{folder}/model", f"{folder}/rows.csv"
            )
            wanted, found = batch.call("answers"), ours.answers(bodies)
            peer.answers(bodies[:_CLIENTS])
            turns = {
                "serve": lambda: timed(lambda: ours.answers(bodies)),
                "predict": lambda: timed(lambda: batch.call("answers")),
                "PyTorch": lambda: timed(lambda: peer.answers(bodies)),
            }
            times = take_turns(turns, _ROUNDS.value)
        for name, seconds in times.items():
            results[f"{name}, rows a second"] = str(Spread.of([len(rows) / s for s in seconds]))
        for name in ("predict", "PyTorch"):
            results[f"serve over {name}"] = str(speedup(times["serve"], times[name]))
        pairs = list(zip(found, wanted, strict=True))
        results["rows that differ"] = sum(
            (a["prediction"], a["review"]) != (b["prediction"], b["review"]) for a, b in pairs
        )
        results["largest change of confidence"] = max(
            abs(a["confidence"] - b["confidence"]) for a, b in pairs
        )
        for name, pause in (("one client", 0), ("after a quiet spell", _QUIET_SECONDS)):
            seconds = [time.sleep(pause) or timed(lambda: ours.answers(bodies[:1])) for _ in "123"]
            results[f"seconds, {name}"] = str(Spread.of(seconds))
        print(json.dumps(results, indent=2), flush=True)
        if _REQUESTS.value:
            print(json.dumps(_endure(ours, bodies, refit)))


if __name__ == "__main__":
    app.run(main)
