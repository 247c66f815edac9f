"""What both servers share: where they listen, whom they answer, their limits and their errors."""

import asyncio
import contextlib
import dataclasses
import hmac
import ipaddress
import re
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mixmatch_jax.errors import BadRows, Problems, UserError, require
from mixmatch_jax.settings import AtLeast

MAX_REQUEST_BYTES, _MAX_BYTES_IN_FLIGHT = 32 * 2**20, 512 * 2**20
_SECONDS_TO_SEND, _SECONDS_TO_STOP = 60, 60
_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)
_HEADERS = {
    b"content-security-policy": b"default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
}


@dataclasses.dataclass(frozen=True)
class Address:
    """Where a server listens, and whom it answers.

    Attributes:
        host: the address to listen on. Any but loopback needs a token.
        port: the port to listen on, or 0 for a free one.
        token: a secret that every request must give. The variable MIXMATCH_JAX_TOKEN sets it too,
            and hides it from the machine's other users.
        allowed_hosts: the names by which clients reach this machine, besides its own.
    """

    host: str = "127.0.0.1"
    port: Annotated[int, AtLeast(0)] = 8000
    token: str | None = None
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(self.port < 2**16, f"--port is {self.port}; use 0 to 65535.")
        require(
            self.token or self.is_loopback,
            f"Other machines can reach --host={self.host}, so it needs a token; set "
            "MIXMATCH_JAX_TOKEN or --token to a long random text.",
        )
        require(
            not self.token or _TOKEN.fullmatch(self.token),
            "The token has characters that a header cannot carry; use letters and digits.",
        )

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or bool((ip := _ip(self.host)) and ip.is_loopback)

    def allows(self, name: str) -> bool:
        """Whether a request may name this host. Another site could point its own name here."""
        names = ["localhost", self.host, *self.allowed_hosts]
        if not self.is_loopback:
            names.append(socket.gethostname())
        if ip := _ip(name):
            return ip.is_loopback or not self.is_loopback or name in names
        return name in map(str.lower, names)

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=1024)
        except OSError as error:
            raise UserError(
                f"Cannot listen on {self.host}, port {self.port} ({error.strerror}); choose "
                "another --port or --host."
            ) from error
        # Else an answer's body would wait for the client to acknowledge its headers, for 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


def _ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def busy(what: str) -> HTTPException:
    return HTTPException(503, f"{what}; try again shortly.", {"Retry-After": "1"})


def new_app(address: Address, **description: Any) -> FastAPI:
    """An application behind a `Guard`, whose errors are JSON with a `detail`."""
    app = FastAPI(docs_url=None, redoc_url=None, **description)  # those pages load from a CDN
    app.add_middleware(Guard, address=address)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in (UserError, RequestValidationError):
        app.add_exception_handler(kind, _explained)
    return app


def run(app: FastAPI, listener: socket.socket, failed: Callable[[], object] = bool) -> None:
    """Serves until a signal comes or something has `failed`, and finishes the open requests."""

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or bool(failed())

    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        lifespan="off",
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
    )
    with ignoring(signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
        Server(config).run([listener])


@contextlib.contextmanager
def ignoring(*signals: signal.Signals) -> Iterator[None]:
    before = {each: signal.signal(each, signal.SIG_IGN) for each in signals}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


async def _explained(_: Request, error: Exception) -> Response:
    """A caller's mistake. FastAPI's own answer would echo the request, pictures and all."""
    if isinstance(error, RequestValidationError):
        problems = Problems()
        for each in error.errors():
            _, *path = each["loc"]
            row = path[1] if path[:1] == ["rows"] and len(path) > 1 else None
            field = ".".join(map(str, path if row is None else path[2:]))
            cause = each["msg"] if field or row is not None else "send JSON, as application/json"
            problem = f"{field[:80]}: {cause}" if field else cause
            problems.add("the body" if row is None else f"row {row}", problem, row)
        error = problems.error("Cannot use the request")
    found = error.problems if isinstance(error, BadRows) else ()
    listed = [{"row": each.row, "problem": each.problem} for each in found]
    return JSONResponse({"detail": str(error), "problems": listed}, 422)


class Guard:
    """Refuses strangers, other sites' pages and large requests, before the app sees them."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._address, self._bytes_in_flight = app, address, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [*message["headers"], *_HEADERS.items()]
            await send(message)

        if scope["type"] != "http":
            return
        request, body = Request(scope, receive), bytearray()
        try:
            answer: ASGIApp = self._admitted(request) or self._app
            await self._read(request, body)
            unread = [{"type": "http.request", "body": bytes(body)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await answer(scope, replay, send_with_headers)
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await refusal(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        finally:
            self._bytes_in_flight -= len(body)

    def _admitted(self, request: Request) -> Response | None:
        """A browser that brings the token in its address is sent on with a cookie in its place."""
        headers, token = request.headers, self._address.token
        host = headers.get("host", "").lower()
        if not self._address.allows(re.sub(r":[0-9]+$", "", host).strip("[]")):
            raise HTTPException(403, "That host name is not allowed; add it to --allowed_hosts.")
        if headers.get("origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            raise HTTPException(403, "Requests from other sites' pages are refused.")
        if not token or request.scope["path"] == "/health":
            return None

        def is_token(given: str) -> bool:
            return hmac.compare_digest(given.encode(errors="replace"), token.encode())

        cookie = f"mixmatch_jax_{request.scope['server'][1]}"  # browsers share cookies among ports
        page = request.scope["path"]
        if page in ("/", "/docs") and is_token(
            request.query_params.get("token", "").replace(" ", "+")
        ):
            redirect = RedirectResponse(page, 303)
            redirect.set_cookie(cookie, token, httponly=True, samesite="lax")
            return redirect
        bearer = re.sub("(?i)^bearer +", "", headers.get("authorization", ""))
        if not (is_token(bearer) or is_token(request.cookies.get(cookie, ""))):
            raise HTTPException(
                401,
                "Give the token, as the header 'Authorization: Bearer TOKEN' or, in a browser, "
                "by ending the address in ?token=TOKEN.",
                {"WWW-Authenticate": "Bearer"},
            )
        return None

    async def _read(self, request: Request, body: bytearray) -> None:
        def require_room(size: int, more: int) -> None:
            if size + more > MAX_REQUEST_BYTES:
                limit = f"{MAX_REQUEST_BYTES >> 20} MiB"
                raise HTTPException(413, f"The request is larger than {limit}; send less at once.")
            if self._bytes_in_flight + more > _MAX_BYTES_IN_FLIGHT:
                raise busy("Too much data is waiting")

        require_room(0, int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND):
                async for chunk in request.stream():
                    require_room(len(body), len(chunk))
                    self._bytes_in_flight += len(chunk)
                    body += chunk
        except TimeoutError:
            raise HTTPException(408, "The request took too long to arrive.") from None
