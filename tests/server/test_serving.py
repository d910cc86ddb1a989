"""Starting, stopping, TLS, a reverse proxy, and what a crash leaves."""

import hashlib
import os
import random
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.databases import program
from tests.support.server import descendants, ended
from tests.support.waiting import eventually

READ = ("db", "query", "SELECT 1")
DEPLOYABLE = """
{ssh}
[services.api]
role = "web"
manager.kind = "command"
manager.start = "touch {{{{home}}}}/up"
manager.stop = "rm -f {{{{home}}}}/up"
manager.status = "test -e {{{{home}}}}/up || exit 3"
settle = "0s"
deploy.path = "{{{{home}}}}/app"
[env.dev.hosts]
{host}
"""
# All else is nginx's default: it buffers, speaks HTTP/1.0 to the server, and takes 1 MB a body.
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {cert}; ssl_certificate_key {key};
        location / {{ proxy_pass http://127.0.0.1:{upstream}; }}
    }}
}}
"""


@pytest.fixture
def certificate(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t"
    making += " -addext subjectAltName=DNS:localhost"
    subprocess.run([*making.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key


@contextmanager
def nginx(folder, port, **settings):
    (folder / "nginx.conf").write_text(NGINX.format(port=port, **settings))
    argv = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(argv) as process:
        try:
            eventually(lambda: not socket.create_connection(("127.0.0.1", port)).close())
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("", "usage"),
        ("--listen 8420", "usage"),
        ("--listen 127.0.0.1:99999", "usage"),
        ("--listen 127.0.0.1:0 --socket s", "usage"),
        ("--listen 127.0.0.1:0 --tls-cert c", "usage"),
        ("--listen 0.0.0.0:0", "tls_required"),
        ("--listen [::]:0 --url https://ops.example.com", "tls_required"),
        ("--listen 0.0.0.0:0 --tls-cert c --tls-key k", "usage"),
        ("--listen 127.0.0.1:0 --url http://ops.example.com", "insecure_url"),
        ("--listen 127.0.0.1:0 --url https://example.com/ops", "bad_url"),
    ],
)
def test_a_way_of_listening_that_is_wrong_or_unsafe_is_refused(project, options, code):
    reply = project.call("--write", "broker", "serve", *options.split(), "--dry-run")
    assert (reply.code, reply.error["code"]) == (2, code)


def test_a_port_in_use_and_a_missing_certificate_are_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = ("--write", "broker", "serve", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
        assert project.run(*serve).error["code"] == "cannot_listen"
    assert project.run(*serve, "--tls-cert=c", "--tls-key=k").error["code"] == "bad_certificate"


def test_it_serves_tls_and_a_client_verifies_it(own_shop, certificate):
    server = own_shop.server.start("--tls-cert", certificate[0], "--tls-key", certificate[1])
    assert server.url == f"https://localhost:{server.port}"
    laptop = own_shop.member("ann")
    reply = laptop.run(*own_shop.insert(1))
    assert (reply.code, "SSL_CERT_FILE" in reply.error["hint"]) == (6, True)
    laptop.environ["SSL_CERT_FILE"] = str(certificate[0])
    assert laptop.run(*own_shop.insert(1)).code == 0
    assert own_shop.marks(1) == 1


def test_behind_nginx_files_go_both_ways_and_ctrl_c_arrives(own_shop, certificate, ssh, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    host, project = ssh.host("web1"), own_shop.server.project
    settings = DEPLOYABLE.format(ssh=ssh.setting, host=host.line(["web"]))
    before, tables = settings.split("[services", 1)
    policy = (project.root / "policies/default.toml").read_text()
    project.configure(
        f"{before}{own_shop.database.inventory()}[services{tables}",
        policy.replace('allow = ["db.query"]', 'allow = ["db.query", "deploy.run"]'),
    )
    server = own_shop.server.start("--url", f"https://localhost:{port}")
    laptop = own_shop.member("ci")
    laptop.environ["SSL_CERT_FILE"] = str(certificate[0])
    content = random.Random(1).randbytes(3_000_000)
    laptop.write("build/blob", content)

    with nginx(tmp_path, port, upstream=server.port, cert=certificate[0], key=certificate[1]):
        deploy = ("--write", "deploy", "run", "--env", "dev", "api", "--artifact")
        assert laptop.run(*deploy, project.root / "missing").error["code"] == "unreadable_artifact"
        reply = laptop.run(*deploy, "build")
        assert reply.code == 0, reply
        assert (host.home / "app/current/blob").read_bytes() == content
        assert '"by":"ci"' in laptop.run("deploy", "history", "api").stdout

        data = laptop.run("db", "export", "SELECT generate_series(1, 400000)").data
        with open(data["path"], "rb") as export:
            assert hashlib.file_digest(export, "sha256").hexdigest() == data["sha256"]

        reading = own_shop.start_slow_read(laptop, "proxied")
        reading.send_signal(signal.SIGINT)
        assert ended(reading).code == 130
        own_shop.await_stopped("proxied")

        server.stop()
        reply = laptop.run(*own_shop.insert(1))
        assert (reply.code, reply.error["code"]) == (6, "broker_unreachable")


def test_a_stop_interrupts_a_long_read_and_waits_for_a_write(own_shop):
    server, laptop = own_shop.server.start(), own_shop.member("ann")
    reading = own_shop.start_slow_read(laptop, "long_read")
    writing = own_shop.start_held_write(laptop, 1)
    server.process.terminate()
    assert ended(reading).error["code"] == "broker_stopping"
    assert laptop.call(*READ).code == 6
    own_shop.release()
    assert (ended(writing).code, own_shop.marks(1)) == (0, 1)
    assert server.process.wait(60) == 0


def test_after_a_crash_a_write_has_finished_and_no_record_is_missing_from_stdout(own_shop):
    server, laptop = own_shop.server.start(), own_shop.member("ann")
    reading = own_shop.start_slow_read(laptop, "long_read")
    writing = own_shop.start_held_write(laptop, 1)
    server.stop(signal.SIGKILL)
    lost = ended(writing)
    assert (lost.code, ended(reading).code) == (7, 6)
    own_shop.await_stopped("long_read")
    server.start()
    own_shop.release()
    eventually(lambda: laptop.call("audit", "show", lost.error["call"]).data["outcome"] == "done")
    assert own_shop.marks(1) == 1
    numbers = {each["seq"] for each in server.project.audit_records()}
    eventually(lambda: {each["seq"] for each in server.shipped()} >= numbers)


def test_workers_that_die_cost_their_calls_and_no_more(own_shop):
    server, laptop = own_shop.server.start(), own_shop.member("ann")
    writing = own_shop.start_held_write(laptop, 1)
    for pid in descendants(server.process.pid):
        os.kill(pid, signal.SIGKILL)
    reply = ended(writing)
    assert (reply.code, reply.error["code"]) == (7, "broker_lost")
    assert laptop.call(*reply.error["hint"].split()[-3:]).data["outcome"] == "unknown"


def test_a_copy_of_the_state_folder_restores_the_team_and_its_log(own_shop, tmp_path):
    server, laptop = own_shop.server.start(), own_shop.member("ann")
    keyed = (*own_shop.insert(1), "--idempotency-key", "once")
    call = laptop.call(*keyed).json["id"]
    server.stop()
    archive = shutil.make_archive(tmp_path / "backup", "tar", server.project.state)
    shutil.rmtree(server.project.state)
    shutil.unpack_archive(archive, server.project.state)
    server.start()
    assert laptop.call("audit", "show", call).data["user"] == "ann"
    assert (laptop.call(*keyed).code, own_shop.marks(1)) == (0, 1)
    assert laptop.call("audit", "verify").code == 0
