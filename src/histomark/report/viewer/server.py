"""A server for one study, on loopback, open only to whoever holds its secret address."""

import os
import re
import secrets
import sys
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

from histomark.errors import HistomarkError
from histomark.report.finished import FinishedStudy, load_study
from histomark.report.viewer.content import Content, Reply

LOOPBACK = "127.0.0.1"
# Any port, since an SSH tunnel may use another. Any other name is a web page posing as this machine.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # no patient's image stays on the browser's disk
}


def view(study: Path, slides: Path | None = None, port: int = 0, browser: bool = True) -> None:
    """Show a finished study in the browser until Ctrl-C. Port 0 takes any that is free."""
    with ViewerServer(load_study(Path(study), Path(slides) if slides else None), port) as server:
        print(f"The viewer is at {server.url}\nWhoever has this address sees the study. Ctrl-C stops it.")
        if not _has_screen():
            tunnel = f"{server.port}:{LOOPBACK}:{server.port}"
            print(f"From your own computer, first run: ssh -N -L {tunnel} THIS_MACHINE")
        elif browser:
            Thread(target=webbrowser.open, args=(server.one_time_url(),), daemon=True).start()
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def _has_screen() -> bool:
    """Without one, `webbrowser` would take over the terminal with a text browser."""
    return sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


class ViewerServer(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows it would let two servers share a port
    request_queue_size = 64

    def __init__(self, study: FinishedStudy, port: int = 0) -> None:
        self.content = Content(study)
        self.token = secrets.token_urlsafe(24)
        self.tickets: dict[str, bool] = {}
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise HistomarkError(
                f"Port {port} cannot be used ({error}). Give another --port, or none to take a free one."
            ) from error
        self.port = self.server_address[1]
        self.url = f"http://{LOOPBACK}:{self.port}/{self.token}/"

    def one_time_url(self) -> str:
        """An address that leads to `url` once: other users can read a browser's command line."""
        ticket = secrets.token_urlsafe(24)
        self.tickets[ticket] = True
        return f"http://{LOOPBACK}:{self.port}/{ticket}"


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or each small reply waits 40 ms behind its headers
    timeout = 300

    def do_GET(self) -> None:
        secret, slash, address = self.path.partition("?")[0].removeprefix("/").partition("/")
        known = secrets.compare_digest(secret.encode(), self.server.token.encode())
        if not _LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, _text("The viewer answers only at 127.0.0.1 or localhost."))
        elif known and slash:
            self._send(*self._answer(address))
        elif known or self.server.tickets.pop(secret, False):
            self._send(HTTPStatus.FOUND, _text(""), Location=f"/{self.server.token}/")
        else:
            self._send(HTTPStatus.FORBIDDEN, _text("Open the whole address that `histomark view` printed."))

    def _answer(self, address: str) -> tuple[HTTPStatus, Reply]:
        try:
            reply = self.server.content.find(address)
        except HistomarkError as error:
            return HTTPStatus.CONFLICT, _text(str(error))
        return (HTTPStatus.OK, reply) if reply else (HTTPStatus.NOT_FOUND, _text("Not part of this study."))

    def _send(self, status: HTTPStatus, reply: Reply, **extra: str) -> None:
        self.send_response(status)
        sizes = {"Content-Type": reply.media_type, "Content-Length": str(len(reply.body))}
        for name, value in (_HEADERS | sizes | extra).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def handle(self) -> None:
        # The browser hangs up on images that it has panned past.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: each line would hold the secret."""


def _text(message: str) -> Reply:
    return Reply(message.encode(), "text/plain; charset=utf-8")
