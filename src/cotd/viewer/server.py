"""The local viewer: the page and its records over HTTP, for one user on the loopback interface."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from pydantic import Field

from cotd.errors import CotdError
from cotd.viewer.on_demand import OnDemandPatients
from cotd.viewer.page import SERVED_POLICY, format_json, read_plotly, render_page

LOOPBACK_ADDRESS = "127.0.0.1"
MAX_LISTED_RECORDS = 200
HEADERS = {
    "Content-Security-Policy": f"{SERVED_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _make_json_response(value: Any) -> Response:
    return Response(format_json(value), media_type="application/json")


def _create_routes(patients: OnDemandPatients, title: str) -> FastAPI:
    app, summary = FastAPI(openapi_url=None), patients.summary
    page, get_plotly_source = (
        render_page(title, summary.cohort, summary.sections),
        cache(read_plotly),
    )
    record_count, channel_count = len(patients.records), len(patients.records.channels)
    Index = Annotated[int, Field(ge=0, lt=record_count)]
    Channel = Annotated[int, Field(ge=0, lt=channel_count)]
    Channels = Annotated[list[Channel], Query(default_factory=list, max_length=channel_count)]

    @app.exception_handler(CotdError)
    def report_error(request: Request, error: CotdError) -> Response:
        return PlainTextResponse(str(error), 400)

    @app.get("/")
    def get_page() -> Response:
        return HTMLResponse(page)

    @app.get("/plotly.js")
    def get_plotly() -> Response:
        return Response(get_plotly_source(), media_type="text/javascript")

    @app.get("/reasons")
    def list_top_reasons(
        indices: Annotated[list[Index], Query(max_length=MAX_LISTED_RECORDS)],
    ) -> Response:
        return _make_json_response(patients.list_top_reasons(indices))

    @app.get("/records/{index}")
    def get_patient(index: Index) -> Response:
        return _make_json_response(patients.get_patient(index))

    @app.get("/records/{index}/step")
    def explain_step(index: Index, step: int) -> Response:
        return _make_json_response(patients.explain_step(index, step))

    @app.get("/records/{index}/readings")
    def get_readings(index: Index, start: int, stop: int, channels: Channels) -> Response:
        return _make_json_response(patients.get_readings(index, start, stop, channels))

    @app.get("/records/{index}/window")
    def get_window(index: Index, start: int, stop: int, channels: Channels) -> Response:
        return _make_json_response(patients.get_window(index, start, stop, channels))

    @app.get("/records/{index}/forecast")
    def get_forecast(index: Index) -> Response:
        return _make_json_response(patients.get_forecast(index))

    @app.get("/records/{index}/cycles")
    def get_cycles(index: Index, channel: Channel) -> Response:
        return _make_json_response(patients.get_cycles(index, channel))

    @app.get("/records/{index}/what-if")
    def predict_what_if(
        index: Index, change: str, channels: Channels, step: int | None = None
    ) -> Response:
        return _make_json_response(patients.predict_what_if(index, change, channels, step))

    return app


class Viewer:
    """Binds `port`, or any free one for 0, at once, so that a busy port fails before slow work."""

    def __init__(self, port: int = 0) -> None:
        if not 0 <= port < 2**16:
            raise CotdError(f"port is {port}; expected 1 to 65535, or 0 for any free port")
        try:
            self.socket = socket.create_server((LOOPBACK_ADDRESS, port))
        except OSError as error:
            raise CotdError(
                f"cannot listen on port {port}: {error.strerror}; choose another"
            ) from None
        # Without it, a small response on a reused connection waits 40 ms for an acknowledgement.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        origin = f"http://{LOOPBACK_ADDRESS}:{self.socket.getsockname()[1]}"
        self.token, launch_token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.url = f"{origin}/{self.token}/"
        # Other users can read a browser's command line, so that gets an address that works once.
        self.launch_url, self.launch_tokens = f"{origin}/{launch_token}", {launch_token}
        self.server: uvicorn.Server | None = None

    def _check_request(self, request: Request) -> Response | None:
        """Return the response to a request that may not reach the routes."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # Any port passes, since an SSH tunnel may use another.
        if host.rsplit(":", 1)[0] not in (LOOPBACK_ADDRESS, "localhost"):
            return PlainTextResponse(f"Host must be {LOOPBACK_ADDRESS} or localhost", 403)
        if origin not in (None, f"http://{host}"):
            return PlainTextResponse("Origin must be the viewer's own", 403)
        token = request.scope["path"].removeprefix("/").partition("/")[0]
        if token in self.launch_tokens:
            self.launch_tokens.clear()
            return RedirectResponse(f"/{self.token}/")
        if not secrets.compare_digest(token.encode(), self.token.encode()):
            return PlainTextResponse("Open the whole address that `cotd view` printed", 403)
        return None

    def serve_cohort(
        self, patients: OnDemandPatients, title: str, on_ready: Callable[[], object]
    ) -> None:
        """Serve until interrupted or `stop_server`. From `on_ready` on, connections are queued."""
        app = FastAPI(openapi_url=None)
        app.mount(f"/{self.token}", _create_routes(patients, title))

        @app.middleware("http")
        async def guard_routes(
            request: Request, call_next: Callable[[Request], Awaitable[Response]]
        ) -> Response:
            response = self._check_request(request) or await call_next(request)
            response.headers.update(HEADERS)
            return response

        config = uvicorn.Config(
            app, log_level="warning", ws="none", proxy_headers=False, lifespan="off"
        )
        self.server = uvicorn.Server(config)
        on_ready()
        with self.socket:
            self.server.run([self.socket])

    def stop_server(self) -> None:
        if self.server:
            self.server.should_exit = True
