"""What http checks and HTTP actions make of a real server's answers."""

import gzip
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

TEXT = "état: prêt"
GZIP = {"Content-Encoding": "gzip"}
PAGES = {
    "/gzip": (200, GZIP, gzip.compress(TEXT.encode())),
    "/members": (200, GZIP, gzip.compress(TEXT[:3].encode()) + gzip.compress(TEXT[3:].encode())),
    "/deflate": (200, {"Content-Encoding": "deflate"}, zlib.compress(TEXT.encode())),
    "/bare": (200, {"Content-Encoding": "deflate"}, zlib.compress(TEXT.encode(), wbits=-15)),
    "/latin": (200, {"Content-Type": "text/plain; charset=ISO-8859-1"}, TEXT.encode("latin-1")),
    "/wide": (200, GZIP, gzip.compress(TEXT.encode("utf-16"))),
    "/nonsense": (200, {"Content-Type": "text/plain; charset=zlib"}, TEXT.encode()),
    "/moved": (301, {"Location": "/gzip"}, b""),
    "/bomb": (
        200,
        {"Content-Encoding": "gzip, gzip"},
        gzip.compress(gzip.compress(b" " * 10**7) * 999),
    ),
    "/torn": (200, GZIP, gzip.compress(TEXT.encode())[:12]),
    "/brotli": (200, {"Content-Encoding": "br"}, b"?"),
    "/broken": (500, {}, b""),
    "/moved-to-broken": (301, {"Location": "/broken"}, b""),
    "/loop": (302, {"Location": "/loop"}, b""),
    "/elsewhere": (301, {"Location": "https://127.0.0.1:1/?token=abc"}, b""),
    "/nowhere": (301, {}, b""),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = PAGES[self.path]
        with suppress(OSError):
            self.send_response(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        """Quiet."""


@pytest.fixture
def ask(here):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def both(path, setting=f'contains = "{TEXT}"'):
        url = f'http = "http://127.0.0.1:{server.server_port}{path}"'
        action = f'[actions.get]\ndescription = "Get"\neffect = "read"\nenvs = ["prod"]\n{url}'
        project = here(f"[checks.page]\n{url}\n{setting}\n{action}")
        return project.call("health").data["checks"][0], project.call("actions", "run", "get")

    yield both
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("path", list(PAGES)[:8])
def test_an_answer_is_read_in_its_own_encoding_and_charset(ask, path):
    check, action = ask(path)
    assert (check["status"], action.data["body"]) == ("ok", TEXT)


@pytest.mark.parametrize(
    ("path", "detail", "code"),
    [("/bomb", "first 1MB", 5), ("/torn", "middle of its gzip", 1), ("/brotli", "'br'", 1)],
)
def test_an_answer_that_cannot_be_read_whole_does_not_pass(ask, path, detail, code):
    check, action = ask(path)
    assert (check["status"], action.code) == ("critical", code)
    assert detail in check["detail"]


@pytest.mark.parametrize(
    ("path", "detail"),
    [
        ("/moved-to-broken", "redirected to /broken, answers 500"),
        ("/loop", "more than 5 times"),
        ("/elsewhere", "another origin"),
        ("/nowhere", "answers 301"),
    ],
)
def test_a_redirect_proves_nothing_unless_it_is_what_the_check_asks_for(ask, path, detail):
    check, _ = ask(path, "")
    assert check["status"] == "critical"
    assert detail in check["detail"]
    assert "abc" not in check["detail"]
    assert ask(path, f"status = {PAGES[path][0]}")[0]["status"] == "ok"
