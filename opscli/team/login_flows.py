"""The caller's side of `opscli login`: OAuth's code flow with PKCE, and its device flow."""

import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, SimpleQueue
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from opscli.caller import Caller
from opscli.errors import LimitReached
from opscli.escaping import visible
from opscli.team.fetch import fetch
from opscli.team.protocol import CLIENT_ID, DEVICE_GRANT, DEVICE_PATH
from opscli.team.renewal import Tokens, refusal, tokens_in

Answers = SimpleQueue[dict[str, str]]


class _DeviceCodes(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri_complete: str
    interval: int


def in_browser(url: str, caller: Caller, seconds: float) -> Tokens:
    from mcp.client.auth import PKCEParameters

    status, described = fetch(f"{url}/.well-known/oauth-authorization-server")
    if "authorization_endpoint" not in described:
        raise refusal(url, status, described)
    proof, state = PKCEParameters.generate(), secrets.token_urlsafe()
    with _awaiting_browser(url, state) as (back, answers):
        request = {"client_id": CLIENT_ID, "redirect_uri": back}
        asked = {"response_type": "code", "state": state, "code_challenge": proof.code_challenge}
        link = f"{url}/authorize?{urlencode(request | asked)}&code_challenge_method=S256"
        _say(caller, f"Sign in at this link. With no browser here, use --device.\n\n  {link}\n")
        _open_browser(link, caller)
        try:
            answer = answers.get(timeout=seconds)
        except Empty:
            raise _too_late(url) from None
    if "code" not in answer:
        raise refusal(url, 400, answer)
    request |= {"grant_type": "authorization_code", "code_verifier": proof.code_verifier}
    return tokens_in(url, *fetch(f"{url}/token", request | {"code": answer["code"]}))


def on_another_device(url: str, caller: Caller, seconds: float) -> Tokens:
    status, answer = fetch(url + DEVICE_PATH, {"client_id": CLIENT_ID})
    try:
        codes = msgspec.convert(answer, _DeviceCodes)
    except msgspec.ValidationError:
        raise refusal(url, status, answer) from None
    link, code = codes.verification_uri_complete, codes.user_code
    _say(caller, f"Sign in at this link, on any device. The code is {code}.\n\n  {link}\n")
    form = {"grant_type": DEVICE_GRANT, "client_id": CLIENT_ID, "device_code": codes.device_code}
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(max(codes.interval, 1), left))
        status, answer = fetch(f"{url}/token", form)
        if answer.get("error") != "authorization_pending":
            return tokens_in(url, status, answer)
    raise _too_late(url)


@contextmanager
def _awaiting_browser(url: str, state: str) -> Iterator[tuple[str, Answers]]:
    """A loopback address for the browser to come back to, and what it brings."""
    answers = Answers()

    class Back(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            answer = dict(parse_qsl(urlsplit(self.path).query))
            if not secrets.compare_digest(answer.get("state", "").encode(), state.encode()):
                self.send_error(404)
                return
            self.send_response(303)
            self.send_header("Location", f"{url}/signed-in" if "code" in answer else url)
            self.send_header("Content-Length", "0")
            self.end_headers()
            answers.put(answer)

        def log_message(self, format: str, *args: object) -> None:
            """Silent, because the path holds the code."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Back) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}/", answers
        finally:
            listener.shutdown()


def _open_browser(link: str, caller: Caller) -> None:
    # In a process of its own, since a browser may print, take the terminal, or never return.
    with suppress(OSError):
        subprocess.Popen(
            [sys.executable, "-I", "-m", "webbrowser", link],
            env=caller.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _say(caller: Caller, text: str) -> None:
    caller.stderr.write(f"{visible(text, keep_lines=True)}\n".encode())
    caller.stderr.flush()


def _too_late(url: str) -> LimitReached:
    return LimitReached("timeout", "No one signed in in time.", f"opscli --write login {url}")
