"""The HTTP interface of `label`, which only its own page uses."""

import io
from typing import Annotated

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from mixmatch_jax import pages
from mixmatch_jax.data.encoders import decode_picture
from mixmatch_jax.web.desk import Desk
from mixmatch_jax.web.hosting import Address, new_app

_LARGEST_PICTURE = (1600, 1600)
_MAX_NAME = 200


class Turn(BaseModel):
    """`show` asks for a certain row, as after an undo."""

    tab: str = Field(max_length=64)
    show: str | None = None


class Label(Turn):
    id: str
    label: list[Annotated[str, Field(max_length=_MAX_NAME)]] | str | None
    was: str | None = None


class Skip(Turn):
    """Without an id, all skipped rows come back."""

    id: str | None = None
    skipped: bool = True


def labeling(desk: Desk, address: Address, **names: str) -> FastAPI:
    """`names` are those of the files that the page mentions."""
    app = new_app(address, openapi_url=None)

    @app.exception_handler(OSError)
    async def unwritten(_: Request, error: OSError) -> Response:
        cause = (
            f"The label was not saved ({error.strerror}); see that nothing else has the file open."
        )
        return JSONResponse({"detail": cause}, 507)

    @app.get("/")
    def page() -> Response:
        return HTMLResponse(pages.render("label.html", **names))

    @app.get("/pictures/{id}")
    def picture(id: str) -> Response:
        """Only the table's own, by the hashes of their content."""
        if id not in desk.table.pictures:
            raise HTTPException(404, "The table has no such picture.")
        shown = decode_picture(desk.table.pictures[id], at_least=max(_LARGEST_PICTURE))
        content = io.BytesIO()
        shown.thumbnail(_LARGEST_PICTURE)
        shown.save(content, "JPEG", quality=92, subsampling=0)
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(content.getvalue(), headers=headers, media_type="image/jpeg")

    @app.post("/turn")
    def turn(asked: Turn) -> Response:
        with desk.lock:
            return JSONResponse(desk.turn(asked.tab, asked.show))

    @app.post("/label")
    def label(given: Label) -> Response:
        with desk.lock:
            cell = desk.label(given.id, given.label, given.was)
            return JSONResponse({"label": cell, **desk.turn(given.tab, given.show)})

    @app.post("/skip")
    def skip(given: Skip) -> Response:
        with desk.lock:
            if given.id and given.skipped:
                desk.skip(given.id)
            else:
                desk.unskip(given.id)
            return JSONResponse(desk.turn(given.tab, given.show))

    @app.post("/status")
    def status(asked: Turn) -> Response:
        with desk.lock:
            return JSONResponse(desk.status(asked.tab))

    @app.post("/leave")
    def leave(asked: Turn) -> None:
        with desk.lock:
            desk.leave(asked.tab)

    @app.get("/doubts")
    def doubts() -> Response:
        with desk.lock:
            return JSONResponse(desk.doubts())

    return app
