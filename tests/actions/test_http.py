import json
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

RUN = ("actions", "run", "--env", "dev", "it")
WRITE = ("--write", *RUN)
TOKEN = "tok/en+5ecret"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(**vars(self), body=body, at=time.monotonic())
        self.server.seen.append(seen)
        script = self.server.script
        reply = script.pop(0) if len(script) > 1 else script[0]
        with suppress(OSError):
            if callable(reply):
                return reply(self.wfile)
            status, text, headers = reply
            self.send_response(status)
            for header in {"Content-Length": len(text), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else text.encode())
        return None

    do_GET = do_HEAD = do_PUT = do_POST = answer

    def log_message(self, *_):
        """Quiet."""


@pytest.fixture
def serve():
    """A server that gives these replies in turn, and then repeats the last."""

    def start(*script, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.script, server.seen = list(script), []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    servers = []
    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def declare(project):
    project.environ["TOKEN"] = TOKEN

    def configure(effect, url, more=""):
        project.configure(
            f'project = "t"\n[env.dev]\n[actions.it]\ndescription = "Try it"\neffect = "{effect}"\n'
            f'envs = ["dev"]\nhttp = "{url}"\nbearer = "env:TOKEN"\n{more}\n[actions.it.params]\n'
            'p = { type = "string", default = "x" }\non = { type = "bool", default = false }\n'
            'n = { type = "int", default = 1 }\n'
        )

    return configure


def reply(status=200, text="fine", **headers):
    return status, text, {name.replace("_", "-"): value for name, value in headers.items()}


def drip(out):
    out.write(b"HTTP/1.1 200 OK\r\nX: ")
    for _ in range(300):
        out.write(b"x")
        time.sleep(0.1)


def test_values_are_escaped_in_the_url_and_typed_in_json(project, declare, serve):
    server, value = serve(reply()), '../a?b=c&d#e "é"\r\n%2F'
    body = 'json = { on = "{{on}}", deep = [{ n = "{{n}}", p = "{{p}}" }], text = "n={{n}}" }'
    declare("write", server.url + "/flags/{{p}}?q={{p}}", f'method = "put"\n{body}')
    assert project.call(*RUN).code == 3
    assert TOKEN not in project.call(*WRITE, "--dry-run").stdout
    assert not server.seen

    assert project.call(*WRITE, f"p={value}", "on=true", "n=-5").data["body"] == "fine"
    (seen,) = server.seen
    escaped = "..%2Fa%3Fb%3Dc%26d%23e%20%22%C3%A9%22%0D%0A%252F"
    assert (seen.command, seen.path) == ("PUT", f"/flags/{escaped}?q={escaped}")
    assert json.loads(seen.body) == {"on": True, "deep": [{"n": -5, "p": value}], "text": "n=-5"}
    assert seen.headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_value_cannot_leave_its_path_segment_or_header(project, declare, serve):
    server = serve(reply())
    declare("read", server.url + "/flags/{{p}}", 'headers = { X-Flag = "{{p}}" }')
    for value in ("", ".", "..", "a\r\nX-Other: 1"):
        assert project.call(*RUN, f"p={value}").error["code"] == "bad_parameter"
    project.environ["TOKEN"] = "a\r\nX-Other: 1"
    assert project.call(*RUN).code == 4
    del project.environ["TOKEN"]
    assert project.call(*RUN).code == 4
    assert not server.seen


def test_an_echoed_token_is_redacted_even_where_the_cap_cuts_it(project, declare, serve):
    project.environ["KEY"] = "other-5ecret"
    server = serve(reply(500, r"tok\/en+5ecret other-5ecret"), reply(200, TOKEN * 10_000))
    declare("write", server.url, 'secret_headers = { X-Api-Key = "env:KEY" }')
    assert project.call(*WRITE).data["body"] == "[redacted] [redacted]"
    assert server.seen[0].headers["X-Api-Key"] == "other-5ecret"
    for cap in range(24_000, 24_003):
        flooded = project.call(*WRITE, "--max-bytes", cap)
        assert (flooded.code, flooded.data["truncated"]) == (0, True)
        assert "tok" not in flooded.stdout
    assert "5ecret" not in json.dumps(project.audit_records())


def test_an_endless_answer_is_cut_off(project, declare, serve):
    def endless(out):
        out.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            out.write(b"\1" * 65536)

    declare("read", serve(endless).url)
    answer = project.call(*RUN)
    assert (answer.code, answer.error["code"], answer.data["truncated"]) == (5, "byte_cap", True)
    assert len(answer.stdout + answer.stderr) < 8000


def test_a_short_body_never_passes_for_a_whole_one(project, declare, serve):
    declare("read", serve(reply(Content_Length=99)).url)
    assert project.call(*RUN).code == 6


def test_head_chunks_and_early_hints(project, declare, serve):
    head = b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
    declare("read", serve(lambda out: out.write(head + b"\r\n2\r\nok\r\n0\r\n\r\n")).url)
    assert project.call(*RUN).data["body"] == "ok"
    declare("read", serve(reply()).url, 'method = "HEAD"')
    assert project.call(*RUN).data["status"] == 200


def test_redirects_are_capped_and_stay_within_the_origin(project, declare, serve):
    elsewhere = serve(reply())
    server = serve(reply(302, Location="/next"), reply(), reply(307, Location=elsewhere.url))
    declare("read", server.url)
    assert (project.call(*RUN).data["body"], server.seen[1].path) == ("fine", "/next")
    assert project.call(*RUN).error["code"] == "redirect_refused"
    server.script, server.seen = [reply(301, Location="/again")], []
    assert (project.call(*RUN).error["code"], len(server.seen)) == ("too_many_redirects", 6)
    assert not elsewhere.seen


def test_a_read_is_retried_no_sooner_than_asked(project, declare, serve):
    server = serve(lambda out: None, reply(429, Retry_After="1"), reply())
    declare("read", server.url)
    assert project.call(*RUN).data["body"] == "fine"
    assert server.seen[2].at - server.seen[1].at >= 1

    for answer, requests in (
        (reply(503, Retry_After="3600"), 1),
        (reply(503, Retry_After=formatdate(time.time() + 3600, usegmt=True)), 1),
        (reply(503, Retry_After="0"), 3),
        (reply(404), 1),
    ):
        server.script, server.seen = [answer], []
        assert (project.call(*RUN).code, len(server.seen)) == (1, requests)


def test_a_write_is_sent_once_and_its_outcome_is_not_guessed(project, declare, serve):
    server = serve()
    declare("write", server.url, 'timeout = "1s"')
    for answer, code in (
        (reply(204, ""), 0),
        (reply(303, Location="/done"), 0),
        (reply(307, Location="/again"), 1),
        (reply(401), 4),
        (reply(503, Retry_After="0"), 1),
        (reply(504), 7),
        (lambda out: None, 7),
        (drip, 7),
    ):
        server.script, server.seen = [answer], []
        assert (project.call(*WRITE).code, len(server.seen)) == (code, 1), answer
    server.shutdown()
    server.server_close()
    assert project.call(*WRITE).code == 6


def test_a_server_that_drips_cannot_outlast_the_deadline(project, declare, serve):
    declare("read", serve(drip).url)
    assert project.call(*RUN, "--timeout", "300ms").error["code"] == "timeout"


def test_https_is_verified_and_proxies_are_ignored(project, declare, serve, tmp_path):
    certificate, key = project.root / "ca.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t"
    making += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server, proxy = serve(reply(), tls=context), serve(reply())
    project.environ |= {"https_proxy": proxy.url, "HTTPS_PROXY": proxy.url}

    declare("read", server.url)
    assert project.call(*RUN).error["code"] == "tls_refused"
    declare("read", server.url.replace("127.0.0.1", "localhost"), 'ca = "ca.pem"')
    assert project.call(*RUN).error["code"] == "tls_refused"
    assert not server.seen
    declare("read", server.url, 'ca = "ca.pem"')
    assert project.call(*RUN).code == 0
    declare("read", server.url)
    project.environ["SSL_CERT_FILE"] = str(certificate)
    assert (project.call(*RUN).code, proxy.seen) == (0, [])
