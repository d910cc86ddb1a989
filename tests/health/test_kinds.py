import datetime
import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PLUGINS = "/usr/lib/nagios/plugins"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
def serve():
    """`serve(answer)` listens on loopback, and gives each connection to `answer`."""
    listeners = []

    def start(answer):
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        listeners.append(listener)

        def handle(peer):
            with suppress(OSError), peer:
                answer(peer)

        def accept():
            with suppress(OSError):
                while True:
                    threading.Thread(target=handle, args=listener.accept()[:1], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    yield start
    for listener in listeners:
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def replying(response):
    return lambda peer: peer.recv(4096) and peer.sendall(response)


def silent(peer):
    while peer.recv(4096):
        pass


def streaming(peer):
    peer.sendall(b"HTTP/1.0 200 OK\r\n\r\nok")
    silent(peer)


def dripping(peer):
    peer.sendall(b"HTTP/1.1 200 OK\r\nX: ")
    while True:
        peer.sendall(b"x")
        time.sleep(0.1)


def certificate(path, days):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days, hours=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, end - datetime.timedelta(365), end)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    path.write_bytes(signed.public_bytes(pem))
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.with_suffix(".key").write_bytes(private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, path.with_suffix(".key"))

    def answer(peer):
        with context.wrap_socket(peer, server_side=True) as secure:
            replying(OK)(secure)

    return answer


@pytest.fixture(params=["local", "ssh", "ssh without forwarding"])
def judge(request, project, ssh):
    """Runs checks from a host, and gives each one's finding by name."""

    def run(checks, *options, **variables):
        if request.param != "local":
            forwarding = f"AllowTcpForwarding {'yes' if request.param == 'ssh' else 'no'}"
            host = ssh.host("web1", sshd=[forwarding]).line(["web"], **variables)
        else:
            pairs = ", ".join(f"{key} = {json.dumps(text)}" for key, text in variables.items())
            host = f'web1 = {{ local = true, roles = ["web"], vars = {{ {pairs} }} }}'
        tables = "\n".join(f'{name} = {{ role = "web", {keys} }}' for name, keys in checks.items())
        project.configure(
            f'project = "t"\n{ssh.setting}\n[checks]\n{tables}\n[env.prod.hosts]\n{host}'
        )
        reply = project.call("health", "check", "--env", "prod", "--max-bytes", "1MB", *options)
        return {each["name"]: each for each in reply.data["checks"]}

    return run


def assert_named_for_their_status(findings, count):
    assert len(findings) == count
    assert [each for name, each in findings.items() if not name.startswith(each["status"])] == []


def test_http_and_tcp(judge, serve, supervisors):
    def url(answer):
        return f'http = "http://127.0.0.1:{serve(answer)}/?token=hush"'

    closed = supervisors.free_port()
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
    teapot = url(replying(b"HTTP/1.0 418 No\r\n\r\n"))
    moved = url(replying(f"HTTP/1.0 302 x\r\nLocation: http://127.0.0.1:{closed}\r\n\r\n".encode()))
    checks = {
        "ok_variable": 'http = "http://127.0.0.1:{{port}}/é", status = 200, contains = "ok"',
        "ok_chunked": url(replying(chunked)) + ', contains = "ok"',
        "ok_streaming": url(streaming) + ', contains = "ok"',
        "ok_expected": teapot + ", status = 418",
        "critical_redirected": moved,
        "ok_tcp": 'tcp = "127.0.0.1:{{port}}"',
        "critical_status": teapot,
        "critical_redirect": moved + ", status = 200",
        "critical_text": url(replying(OK)) + ', contains = "fine"',
        "critical_garbage": url(replying(b"SSH-2.0\r\n")),
        "critical_drip": url(dripping),
        "critical_refused": f'http = "http://127.0.0.1:{closed}"',
        "critical_tcp": f'tcp = "127.0.0.1:{closed}"',
        "unknown_variable": 'tcp = "127.0.0.1:{{prot}}"',
        "unknown_header": 'http = "http://127.0.0.1:{{port}}/{{lines}}"',
    }
    findings = judge(checks, "--timeout", "3s", port=serve(replying(OK)), lines="\r\nX: y")
    assert_named_for_their_status(findings, len(checks))
    assert "hush" not in json.dumps(findings)


def test_certificates(judge, serve, project):
    ports = {
        days: serve(certificate(project.root / f"{days}.pem", days)) for days in (90, 10, 3, -2)
    }
    checks = {
        "ok_far": f'tls = "localhost:{ports[90]}"',
        "warning_near": f'tls = "localhost:{ports[10]}", warning = "21d", critical = "7d"',
        "critical_close": f'tls = "localhost:{ports[3]}"',
        "critical_expired": f'tls = "localhost:{ports[-2]}", warning = "1d"',
        "critical_untrusted": f'tls = "localhost:{ports[90]}", verify = true',
        "critical_plain": f'tls = "localhost:{serve(replying(OK))}"',
        "ok_https": f'http = "https://localhost:{ports[90]}", ca = "90.pem"',
        "critical_https": f'http = "https://localhost:{ports[90]}"',
        "critical_other_name": f'http = "https://127.0.0.1:{ports[90]}", ca = "90.pem"',
    }
    findings = judge(checks)
    assert_named_for_their_status(findings, len(checks))
    assert "expires in 10 days" in findings["warning_near"]["detail"]


def test_plugins_and_disks(judge, tmp_path):
    hostile = f"$(touch {tmp_path}/ran); `touch {tmp_path}/ran` ' \" *"
    checks = {
        "ok_plugin": f"command = \"{PLUGINS}/check_dummy 0 'fine | load=1'\"",
        "warning_plugin": f'command = "{PLUGINS}/check_dummy 1"',
        "critical_plugin": f'command = "{PLUGINS}/check_dummy 2"',
        "unknown_plugin": f'command = "{PLUGINS}/check_dummy 3"',
        "unknown_program": 'command = "check_nothing"',
        "unknown_flood": 'command = "yes"',
        "critical_forged": "command = 'for n in $(seq 0 20); do echo $n=0; done; exit 2'",
        "ok_variable": "command = 'printf %s {{text}}'",
        "ok_finds_not_itself": f"command = '! pgrep -f only-in-{tmp_path.name}'",
        "ok_disk": 'disk = "/", critical = "100%"',
        "warning_disk": 'disk = "/", warning = "0%", critical = "100%"',
        "unknown_disk": 'disk = "{{text}}"',
    }
    findings = judge(checks, text=hostile)
    assert_named_for_their_status(findings, len(checks))
    assert findings["ok_plugin"]["detail"] == "OK: fine"
    assert findings["ok_variable"]["detail"].startswith("$(touch")
    assert not (tmp_path / "ran").exists()


def test_twenty_that_hang_starve_none_of_two_hundred(judge, project, serve, supervisors):
    nap = f"sleep 600.{supervisors.free_port()}"
    good, mute = serve(replying(OK)), serve(silent)
    checks = {f"critical_nap{n}": f'command = "{nap} #{n}"' for n in range(12)}
    checks |= {f"critical_mute{n}": f'http = "http://127.0.0.1:{mute}"' for n in range(8)}
    checks |= {f"ok_echo{n}": f'command = "echo {n}"' for n in range(120)}
    checks |= {f"ok_get{n}": f'http = "http://127.0.0.1:{good}"' for n in range(60)}
    assert_named_for_their_status(judge(checks, "--timeout", "5s"), 200)
    pgrep = ["pgrep", "-fx", nap]
    supervisors.eventually(lambda: subprocess.run(pgrep, capture_output=True).returncode == 1)


def test_the_default_report_fits_in_8_kb_with_failures_first(here):
    project = here(
        "[checks]\n"
        + "".join(f'c{n} = {{ command = "exit {2 * (n >= 180)}" }}\n' for n in range(200))
    )
    reply = project.call("health")
    assert len((reply.stdout + reply.stderr).encode()) < 8000
    assert [each["status"] for each in reply.data["checks"][:21]] == ["critical"] * 20 + ["ok"]
    assert (reply.data["truncated"], reply.data["total"]) == (True, 200)
    assert reply.data["counts"] == {"critical": 20, "unknown": 0, "warning": 0, "ok": 180}


def test_a_stored_secret_that_a_check_prints_is_redacted(here, tmp_path):
    (token := tmp_path / "token").write_text("correct-horse")
    token.chmod(0o600)
    project = here(
        f"""
        [checks.leaky]
        command = "echo refused: $(cat {token}); exit 2"
        [actions.ping]
        description = "Ping"
        effect = "read"
        envs = ["prod"]
        http = "http://127.0.0.1:1/"
        bearer = "file:{token}"
        """
    )
    assert project.call("health").data["checks"][0]["detail"] == "refused: [redacted]"


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_sql(project, database):
    database.run("CREATE TABLE jobs (n INT); INSERT INTO jobs VALUES (1), (2), (3)")
    project.configure(
        database.inventory()
        + """
        [checks]
        ok_count = { sql = "SELECT count(*) FROM jobs", warning = 4, critical = 9 }
        ok_runs = { sql = "SELECT n FROM jobs" }
        warning_count = { sql = "SELECT count(*) FROM jobs", warning = 2, critical = 9 }
        critical_few = { sql = "SELECT count(*) FROM jobs", warning = 9, critical = 5 }
        critical_error = { sql = "SELECT * FROM nothing" }
        unknown_null = { sql = "SELECT max(n) FROM jobs WHERE n > 9", critical = 1 }
        unknown_rows = { sql = "SELECT n FROM jobs", critical = 2 }
        unknown_write = { sql = "DELETE FROM jobs" }
        """
    )
    findings = {each["name"]: each for each in project.call("health").data["checks"]}
    assert findings.pop("main")["status"] == "ok"
    assert_named_for_their_status(findings, 8)
    assert project.call("db", "query", "SELECT count(*) FROM jobs").data["rows"] == [[3]]


def test_a_file_that_is_no_database_is_down(here, project):
    project.write("shop.db", "not a database" * 100)
    here('[env.prod.databases.main]\nurl = "sqlite:///shop.db"')
    assert project.call("health").data["summary"] == "main is down."


def test_a_plugin_cannot_print_a_secret_that_it_inherits(here, project):
    project.environ["DB_PASSWORD"] = "hunter2-reader"
    here(
        """
        [checks.talkative]
        command = "echo using $DB_PASSWORD"
        [env.prod.databases.main]
        url = "postgresql://app@127.0.0.1/shop"
        password = "env:DB_PASSWORD"
        """
    )
    detail = project.call("health", "check", "talkative").data["checks"][0]["detail"]
    assert detail.startswith("using ")
    assert "hunter2" not in detail


def test_a_hosts_variable_reaches_sql_as_a_value(here, project):
    project.write("shop.db", "")
    here(
        """
        [services.api]
        role = "web"
        manager = { kind = "command", start = "true", stop = "true", status = "true" }
        checks = [
          { sql = "SELECT length('{{text}}') + {{port}}", critical = "< 91", warning = "> 91" },
          { sql = "SELECT length('a {{text}} b')" },
        ]
        [env.prod.databases.main]
        url = "sqlite:///shop.db"
        """,
        variables="text = \"' OR '1'='1\", port = 80",
    )
    statuses = {each["check"]: each["status"] for each in project.call("health").data["checks"]}
    assert (statuses["sql"], statuses["sql-2"]) == ("ok", "unknown")
