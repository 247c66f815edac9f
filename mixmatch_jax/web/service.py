"""The HTTP interface of `serve`."""

import asyncio
import base64
import importlib.metadata
import re
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from mixmatch_jax import pages
from mixmatch_jax.data.tables.cells import MAX_ROW_CHARACTERS
from mixmatch_jax.data.tables.parsing import MAX_FILES_PER_ROW
from mixmatch_jax.errors import Problems
from mixmatch_jax.inference.arguments import INPUT
from mixmatch_jax.web import batching
from mixmatch_jax.web.hosting import MAX_REQUEST_BYTES, Address, new_app

MAX_ROWS = 256


class Row(BaseModel):
    """The cells of a model's further columns stand beside these, under the columns' names."""

    model_config = ConfigDict(extra="allow")

    sentence: str | None = Field(None, max_length=MAX_ROW_CHARACTERS, description="The text.")
    images: list[str | None] | None = Field(
        None,
        max_length=MAX_FILES_PER_ROW,
        description="The content of each picture or video file, in base64.",
    )


class Rows(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[Row] = Field(max_length=MAX_ROWS, description="The rows to classify.")


class Prediction(BaseModel):
    prediction: str = Field(description="The class. Several are joined by the label separator.")
    confidence: float = Field(description="The model's estimate of the chance that it is right.")
    review: bool = Field(description="Whether a person should check it.")
    probabilities: dict[str, float] = Field(
        description="Each class's probability. With over 100 soft answers, only the likeliest's."
    )


class Predictions(BaseModel):
    predictions: list[Prediction] = Field(description="One for each row, in their order.")


class Problem(BaseModel):
    row: int | None = Field(description="The row's place in the request, from 0.")
    problem: str = Field(description="What is wrong with it.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
    problems: list[Problem] = Field([], description="The rows that cannot be used.")


_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        401: "The server has a token, and the request lacks it.",
        413: f"The request is larger than {MAX_REQUEST_BYTES >> 20} MiB.",
        422: f"A row cannot be used, or there are more than {MAX_ROWS}.",
        503: f"The model is not ready, or {batching.MAX_ROWS_WAITING:,} rows are waiting.",
    }.items()
}


def service(batcher: batching.Batcher, address: Address) -> FastAPI:
    app = new_app(address, title="mixmatch_jax", version=importlib.metadata.version("mixmatch_jax"))

    async def answered(rows: list[batching.Row]) -> Response:
        return JSONResponse({"predictions": await asyncio.wrap_future(batcher.submit(rows))})

    @app.post("/predict", response_model=Predictions, responses=_REFUSALS)
    async def predict(request: Rows) -> Response:
        """Classifies rows that are given as JSON."""
        rows, problems = [], Problems()
        for index, row in enumerate(request.rows):
            with problems.noting(f"row {index}", index):
                images = list(map(_content, row.images or ()))
                rows.append(batching.Row(row.sentence, images, _checked(row.model_extra or {})))
        problems.require_none(INPUT)
        return await answered(rows)

    @app.post("/predict/upload", response_model=Predictions, responses=_REFUSALS)
    async def upload(
        request: Request,
        sentence: Annotated[str | None, Form(max_length=MAX_ROW_CHARACTERS)] = None,
        images: Annotated[list[UploadFile] | None, File(max_length=MAX_FILES_PER_ROW)] = None,
    ) -> Response:
        """Classifies one row that is given as a form, with files as its images."""
        contents = [await each.read() for each in images or () if each.filename or each.size]
        cells = {n: v for n, v in (await request.form()).items() if n not in ("sentence", "images")}
        problems = Problems()
        with problems.noting("row 0", 0):
            _checked(cells)
        problems.require_none(INPUT)
        return await answered([batching.Row(sentence, contents, cells)])

    @app.get("/health", responses={503: {"description": "The model is not compiled yet."}})
    async def health() -> Response:
        """Says whether the model is compiled and ready. It needs no token."""
        if batcher.model:
            return JSONResponse({"status": "ready"})
        return JSONResponse({"status": "loading"}, 503)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(pages.render("service.html", api=app.openapi(), model=batcher.model))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("/docs")

    return app


def _checked(cells: dict[str, Any]) -> dict[str, Any]:
    for name, cell in cells.items():
        if not isinstance(cell, str | int | float | None):
            raise ValueError(f"{name[:80]!r} is no text or number; pictures go under 'images'")
    if sum(len(str(cell)) for cell in cells.values()) > MAX_ROW_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_ROW_CHARACTERS:,} characters")
    return cells


def _content(encoded: str | None) -> bytes | None:
    """Only bytes reach the model, which would take a text for a path."""
    if not encoded:
        return None
    try:
        text = re.sub(r"^data:[^,]{0,100};base64,", "", encoded)
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError(
            "an image is not in base64; send the file's content, as no path or URL is opened"
        ) from None
