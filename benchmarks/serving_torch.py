"""The default towers in PyTorch behind FastAPI, one request at a time. It leaves out the head.

python -m benchmarks.serving_torch SENTENCE PICTURE
"""

import base64
import io
import socket
import sys
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI

from benchmarks.encoding_torch import SingleRows
from benchmarks.torch_side import describe_device
from benchmarks.workload import worthwhile_dtypes

TOWERS = "google/siglip-base-patch16-224", "sentence-transformers/all-MiniLM-L6-v2"


def main(sentence: str, picture: str) -> None:
    dtypes = worthwhile_dtypes(describe_device()["matrix_flops"])
    towers, app, one = SingleRows(*TOWERS, dtypes, (sentence, picture)), FastAPI(), threading.Lock()

    @app.post("/predict")
    def predict(request: dict[str, Any]) -> dict[str, Any]:
        [row] = request["rows"]
        with one:
            towers.seconds(row["sentence"], io.BytesIO(base64.b64decode(row["images"][0])))
        return {"predictions": [{}]}

    app.get("/health")(lambda: {})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"Listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
