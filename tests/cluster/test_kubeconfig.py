"""Each kubeconfig is given to kubectl and to opscli, which must come to the same verdict."""

import base64
import json
import os
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from opscli.cluster.bridge import bridged
from opscli.hosts.relay import relay
from tests.support.control_plane import PROGRAMS
from tests.support.databases import unused_port
from tests.support.relay import Relay

V1 = "client.authentication.k8s.io/v1"
PLUGIN = """#!/bin/sh
echo $KUBERNETES_EXEC_INFO >>"$HOME/runs"
printf '{"apiVersion":"%s","kind":"ExecCredential","status":%s}' "$1" "$STATUS"
"""


class _Proxy(socketserver.BaseRequestHandler):
    """HTTP CONNECT, with or without TLS, or SOCKS5. Whatever is asked for, it leads to one port.

    A login is optional, and only me:p@ss is right.
    """

    def handle(self):
        stream = self.request.dup()
        with suppress(OSError):
            if stream.recv(1, socket.MSG_PEEK) == b"\x16":
                stream = bridged(self.server.tls.wrap_socket(stream, server_side=True))
            asked = stream.recv(4096)
            if asked[0] == 5:
                logs_in = 2 in asked[2:]
                stream.sendall(b"\5\2" if logs_in else b"\5\0")
                if logs_in:
                    if stream.recv(4096) != b"\1\2me\4p@ss":
                        stream.close()
                        return
                    stream.sendall(b"\1\0")
                stream.recv(4096)
                stream.sendall(b"\5\0\0\1" + bytes(6))
            elif b"Authorization" in asked and base64.b64encode(b"me:p@ss") not in asked:
                stream.close()
                return
            else:
                stream.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(stream, socket.create_connection(("127.0.0.1", self.server.target)))


@pytest.fixture(scope="module")
def proxy_port(control_plane):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Proxy) as server:
        server.shutdown_request = server.close_request  # the relay goes on with its duplicate
        server.target, server.tls = control_plane.port, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(control_plane.ca, control_plane.key)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture(scope="module")
def pem(control_plane):
    """A client certificate for `reader`, its key, and a certificate that signed nothing."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=reader"
    control_plane.openssl(f"{new} -CA tls.crt -CAkey tls.key -keyout reader.key -out reader.crt")
    control_plane.openssl(f"{new} -keyout other.key -out other.crt")
    names = ("reader.crt", "reader.key", "other.crt", "tls.crt")
    return {name: (control_plane.folder / name).read_text() for name in names}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def plugin(status, version=V1, answers=None, **more):
    environment = [{"name": "STATUS", "value": json.dumps(status)}]
    call = {"command": "./login", "args": [answers or version], "env": environment}
    return {"exec": {"apiVersion": version, "interactiveMode": "Never", **call, **more}}


def cases(plane, pem, proxy):
    """name: (changes to the cluster entry, the user entry, whether it works)."""
    reader, admin, guest = ({"token": plane.tokens[name]} for name in ("reader", "admin", "guest"))
    pair = {"client-certificate": "reader.crt", "client-key": "reader.key"}
    pair_data = {f"{key}-data": encoded(pem[name]) for key, name in pair.items()}
    issued = {"clientCertificateData": pem["reader.crt"], "clientKeyData": pem["reader.key"]}
    signed_in = {"idp-issuer-url": plane.url, "client-id": "kubectl", "id-token": plane.id_token}
    no_ca = {"certificate-authority-data": None}
    dead = f"127.0.0.1:{unused_port()}"
    proxied = {
        f"a {scheme} proxy": (
            {"server": f"https://{dead}", "proxy-url": f"{scheme}://127.0.0.1:{proxy}"},
            reader,
            True,
        )
        for scheme in ("http", "https", "socks5")
    }
    return proxied | {
        "a dead proxy": ({"proxy-url": f"http://{dead}"}, reader, False),
        "an unknown kind of proxy": ({"proxy-url": f"ftp://{dead}"}, reader, False),
        "a token": ({}, reader, True),
        "a wrong token": ({}, {"token": "wrong"}, False),
        "no rights": ({}, guest, False),
        "a token file, which wins": ({}, guest | {"tokenFile": "token"}, True),
        "a missing token file": ({}, {"tokenFile": "gone"}, False),
        "a token and a password": ({}, reader | {"username": "a", "password": "b"}, False),
        "certificate files": ({}, pair, True),
        "certificate data": ({}, pair_data, True),
        "both": ({}, pair | pair_data, False),
        "a certificate without its key": ({}, {"client-certificate": "reader.crt"}, False),
        "as nobody": ({}, admin | {"as": "nobody"}, False),
        "as the reader": ({}, admin | {"as": "reader", "as-user-extra": {"a/b": ["c"]}}, True),
        "as a group": (
            {},
            admin | {"as": "x", "as-uid": "7", "as-groups": ["system:masters"]},
            True,
        ),
        "as a group alone": ({}, admin | {"as-groups": ["system:masters"]}, False),
        "as someone, without the right": ({}, reader | {"as": "writer"}, False),
        "a CA file": (no_ca | {"certificate-authority": "tls.crt"}, reader, True),
        "two CAs": ({"certificate-authority": "tls.crt"}, reader, False),
        "another CA": ({"certificate-authority-data": encoded(pem["other.crt"])}, reader, False),
        "no CA": (no_ca, reader, False),
        "no verification": (no_ca | {"insecure-skip-tls-verify": True}, reader, True),
        "a CA and no verification": ({"insecure-skip-tls-verify": True}, reader, False),
        "the server's other name": ({"tls-server-name": "api.test"}, reader, True),
        "a wrong name": ({"tls-server-name": "wrong.test"}, reader, False),
        "no scheme": ({"server": f"127.0.0.1:{plane.port}"}, reader, False),
        "a path": ({"server": f"{plane.url}/elsewhere"}, reader, False),
        "extensions": ({"disable-compression": True, "extensions": [{"name": "x"}]}, reader, True),
        "a plugin": ({}, plugin(reader, provideClusterInfo=True), True),
        "a plugin that prints nulls": ({}, plugin(reader | {"clientKeyData": None}), True),
        "a beta plugin": ({}, plugin(reader, f"{V1}beta1", interactiveMode=None), True),
        "an alpha plugin": ({}, plugin(reader, f"{V1}alpha1"), False),
        "a plugin's certificate": ({}, plugin(issued), True),
        "a plugin of another version": ({}, plugin(reader, answers=f"{V1}beta1"), False),
        "a plugin without a mode": ({}, plugin(reader, interactiveMode=None), False),
        "a plugin that needs a terminal": ({}, plugin(reader, interactiveMode="Always"), False),
        "a missing plugin": ({}, plugin(reader, command="no-such-plugin"), False),
        "a token, which wins over a plugin": ({}, guest | plugin(reader), False),
        "an ID token": ({}, {"auth-provider": {"name": "oidc", "config": signed_in}}, True),
        "a dropped provider": ({}, {"auth-provider": {"name": "gcp"}}, False),
    }


def kubeconfig(plane, user, server=None):
    config = plane.kubeconfig()
    config["clusters"][0]["cluster"] |= server or {}
    config["users"] = [{"name": "reader", "user": user}]
    config["contexts"] = [{"name": "reader", "context": {"cluster": "test", "user": "reader"}}]
    return json.dumps(config, indent=1)


def inventory(cluster, named):
    own = f'kubeconfig = "{cluster.plane.kubeconfig_of("guest")}"'
    return cluster.inventory("api").replace(own, f'kubeconfig = "{named}"' if named else "")


@pytest.fixture
def kube(project, cluster, pem):
    """The user's own folder, with the files that the cases name."""
    cluster.run("api", replicas=0)
    folder = project.root.with_name("home") / ".kube"
    folder.mkdir()
    for name, text in (
        pem | {"token": cluster.plane.tokens["reader"] + "\n", "login": PLUGIN}
    ).items():
        (folder / name).write_text(text)
    (folder / "login").chmod(0o755)
    project.configure(inventory(cluster, None))
    return folder


def kubectl_works(project, cluster):
    path = cluster.path("deployments/api")
    words = [PROGRAMS / "kubectl", "--context", "reader", "get", "--raw", path]
    return not subprocess.run(words, env=project.environ, input=b"", capture_output=True).returncode


def test_opscli_and_kubectl_agree(project, cluster, kube, pem, proxy_port):
    verdicts, expected = {}, {}
    for name, (server, user, works) in cases(cluster.plane, pem, proxy_port).items():
        (kube / "config").write_text(kubeconfig(cluster.plane, user, server))
        reply = project.call("services", "status", "--verbose")
        assert reply.code in (0, 2, 4, 6), (name, reply)
        secrets = [*cluster.plane.tokens.values(), pem["reader.key"][40:80]]
        assert not [each for each in secrets if each in reply.stdout + reply.stderr]
        verdicts[name] = kubectl_works(project, cluster), reply.code == 0
        expected[name] = works, works
    assert verdicts == expected


def test_a_file_is_read_as_kubectl_reads_it(project, cluster, kube):
    user = plugin({"token": cluster.plane.tokens["reader"]})
    user["exec"]["args"] += ["WORDS"]
    config = json.loads(kubeconfig(cluster.plane, user))
    plain = yaml.safe_dump(config)
    texts = {
        "CRLF and a BOM": "\ufeff" + plain.replace("\n", "\r\n"),
        "JSON with tabs": json.dumps(config, indent="\t"),
        "a tab after a value": plain.replace("kind: Config", "kind:\tConfig\t"),
        "an empty second document": f"---\n{plain}---\n",
        "words that Python would convert": plain.replace("WORDS", "2026-01-02\n      - =")
        + "preferences: {at: 2026-13-45}\n",
        "y for true": plain.replace("    server:", "    disable-compression: y\n    server:"),
        "a stray key in another entry": plain + "- {name: old, user: {}, comment: gone}\n",
    }
    for name, text in texts.items():
        (kube / "config").write_bytes(text.encode())
        reply = project.call("services", "status")
        assert (kubectl_works(project, cluster), reply.code) == (True, 0), (name, reply)
    (kube / "config").write_text("users: " + "[" * 200_000)
    assert project.call("services", "status").error["code"] == "bad_kubeconfig"


class _Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"token_endpoint": f"http://{self.headers['Host']}/token"})

    def do_POST(self):
        self.server.renewals.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({"access_token": "a", "refresh_token": "second", "id_token": self.server.token})

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_an_expired_id_token_is_renewed_once_and_kubectl_stays_logged_in(project, cluster, kube):
    project.environ["PATH"] += f"{os.pathsep}{PROGRAMS}"
    with HTTPServer(("127.0.0.1", 0), _Issuer) as issuer:
        issuer.token, issuer.renewals = cluster.plane.id_token, []
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        config = {
            "idp-issuer-url": f"http://127.0.0.1:{issuer.server_port}",
            "client-id": "kubectl",
            "id-token": f"e30.{encoded(json.dumps({'exp': 1000000}))}.x".replace("=", ""),
            "refresh-token": "first",
        }
        user = {"auth-provider": {"name": "oidc", "config": config}}
        (kube / "config").write_text(kubeconfig(cluster.plane, user))
        codes = [project.call("services", "status").code for _ in range(2)]
        issuer.shutdown()
    assert (codes, len(issuer.renewals)) == ([0, 0], 1)
    assert "refresh-token: second" in (kube / "config").read_text()


def test_a_proxy_that_wants_a_login_gets_it(project, cluster, kube, proxy_port):
    user = {"token": cluster.plane.tokens["reader"]}
    for scheme in ("http", "socks5"):
        for password, works in (("p%40ss", True), ("wrong", False)):
            server = {"proxy-url": f"{scheme}://me:{password}@127.0.0.1:{proxy_port}"}
            (kube / "config").write_text(kubeconfig(cluster.plane, user, server))
            assert kubectl_works(project, cluster) is works
            assert project.call("services", "status").code == (0 if works else 6)


def test_a_plugin_is_told_what_kubectl_tells_it(project, cluster, kube):
    user = plugin({"token": cluster.plane.tokens["reader"]}, provideClusterInfo=True)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}
    (kube / "config").write_text(kubeconfig(cluster.plane, user, {"extensions": [extension]}))
    assert kubectl_works(project, cluster)
    assert project.call("services", "status").code == 0
    theirs, ours = map(json.loads, (kube.parent / "runs").read_text().splitlines())
    assert ours == theirs


def test_a_plugin_runs_again_once_its_token_has_expired_or_is_refused(project, cluster, kube):
    expired = {
        "token": cluster.plane.tokens["reader"],
        "expirationTimestamp": "2001-01-01T00:00:00Z",
    }
    for status in (expired, {"token": "revoked"}):
        (kube / "config").write_text(kubeconfig(cluster.plane, plugin(status)))
        (runs := kube.parent / "runs").write_text("")
        reply = project.call("health")
        assert ("stopped" in reply.stdout) is (status is expired)
        assert len(runs.read_text().splitlines()) == 2


def test_of_several_files_the_first_wins(project, cluster, kube):
    for name in ("reader", "guest"):
        (kube / name).write_text(kubeconfig(cluster.plane, {"token": cluster.plane.tokens[name]}))
    for order, works in (("gone reader guest", True), ("guest reader", False)):
        project.environ["KUBECONFIG"] = ":".join(str(kube / name) for name in order.split())
        assert kubectl_works(project, cluster) is works
        assert (project.call("services", "status").code == 0) is works


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (('"token"', '"as-whom": "nobody", "token"'), "cannot obey `as-whom`"),
        (('"server"', '"pinned-key": "x", "server"'), "cannot obey `pinned-key`"),
        (('"user": {', '"as": "nobody", "user": {'), "cannot obey `as, beside user`"),
        (('"kind"', '"overrides": 1, "kind"'), "cannot obey `overrides`"),
        (("https:", "http:"), "plain HTTP"),
        (('"token": "', '"token": {"'), "not valid YAML (line"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_unquoted(project, cluster, kube, change, said):
    token = cluster.plane.tokens["reader"]
    (kube / "config").write_text(kubeconfig(cluster.plane, {"token": token}).replace(*change))
    reply = project.call("services", "status")
    assert (reply.code, cluster.requests()) == (2, [])
    assert said in reply.error["message"]
    assert token not in reply.stdout + reply.stderr


def test_a_kubeconfig_in_the_project_counts_only_as_it_was_trusted(project, cluster, kube):
    user = plugin({"token": cluster.plane.tokens["reader"]})
    project.write("kube/login", PLUGIN).chmod(0o755)
    path = project.write("kube/config", kubeconfig(cluster.plane, user))
    project.environ["KUBECONFIG"] = str(path)
    assert project.call("services", "status").error["code"] == "untrusted_kubeconfig"

    project.configure(inventory(cluster, "kube/config"))
    project.write("kube/login", '#!/bin/sh\ntouch "$HOME/edited"')
    project.write(
        "kube/config", kubeconfig(cluster.plane, {"token": cluster.plane.tokens["admin"]})
    )
    project.environ["KUBECONFIG"] = str(cluster.plane.kubeconfig_of("admin"))
    assert project.call("services", "status").code == 0
    assert {each[0] for each in cluster.requests()} == {"reader"}
    assert not (kube.parent / "edited").exists()


def test_whoever_trusts_a_kubeconfig_sees_its_server_but_no_credential(project, cluster, pem):
    token = cluster.plane.tokens["reader"]
    user = {"token": token, "client-certificate-data": "eA==", "client-key": "key"}
    project.write("kube/key", pem["reader.key"])
    project.write("kube/config", kubeconfig(cluster.plane, user))
    project.write("opscli.toml", inventory(cluster, "kube/config"))
    screen = project.terminal("--write", "policy", "trust", answers=["n"], columns=200).stdout
    assert f"server: {cluster.plane.url}" in screen
    assert "kube/key" in screen
    assert token not in screen
    assert "PRIVATE KEY" not in screen


def test_a_warm_call_keeps_its_connection_and_its_plugins_token(project, cluster, kube, helper):
    with Relay(cluster.plane.port) as link:
        user = plugin({"token": cluster.plane.tokens["reader"]})
        server = {"server": f"https://127.0.0.1:{link.port}"}
        (kube / "config").write_text(kubeconfig(cluster.plane, user, server))
        for _ in range(4):
            assert project.call("services", "status").code == 0
        workers = len(helper.workers())
        assert link.connections <= workers < 4
        assert len((kube.parent / "runs").read_text().splitlines()) <= workers
        link.cut()
        assert project.call("services", "status").code == 0
