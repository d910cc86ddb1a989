"""Kills, lost answers and rivals. A proxy in front of the API server picks the moment."""

import http.client
import itertools
import json
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cluster.deploy.conftest import MIGRATE
from tests.support.waiting import eventually


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        plane, proxy = self.server.plane, self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = dict(self.headers) | {"Authorization": f"Bearer {plane.tokens['writer']}"}
        upstream = http.client.HTTPSConnection("127.0.0.1", plane.port, context=proxy.tls)
        upstream.request(self.command, self.path, body, headers | {"Accept-Encoding": "identity"})
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        renews = self.command == "PATCH" and "/leases/" in self.path
        if self.command != "GET" and not renews and answer.status < 300:
            proxy.left -= 1
            if proxy.left == 0:
                proxy.strike()
                return
        with suppress(OSError):
            self.send_response(answer.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(api, project, cluster, tmp_path):
    """Once `left` changes have been made, it calls `strike` and withholds the answer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        server.plane, server.left, server.strike = cluster.plane, -1, lambda: None
        server.tls = ssl.create_default_context(cafile=cluster.plane.ca)
        config = cluster.plane.kubeconfig()
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.server_port}"}
        config["users"] = [{"name": each["name"], "user": {}} for each in config["users"]]
        (tmp_path / "proxied.conf").write_text(json.dumps(config))
        api.create(MIGRATE)
        direct, proxied = cluster.plane.kubeconfig_of("guest"), tmp_path / "proxied.conf"
        inventory = (project.root / "opscli.toml").read_text()
        project.configure(inventory.replace(str(direct), str(proxied)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def killed_after(changes, proxy, project, command):
    """False if it ended before it had made that many."""
    proxy.left = changes
    with project.start(*command, env=project.environ | {"OPSCLI_BROKER": "off"}) as process:
        proxy.strike = process.kill
        process.communicate(timeout=300)
    struck, proxy.left = proxy.left <= 0, -1
    return struck


def migrated_images(api):
    return [pod["spec"]["containers"][0]["image"] for pod in api.migrations()]


def test_after_a_kill_at_each_change_the_same_pinned_command_converges(api, project, proxy):
    for changes in itertools.count(1):
        image = f"shop:v{changes}"
        command = api.pinned(f"run --image {image}")
        if not killed_after(changes, proxy, project, command):
            break
        assert api.write("unlock").code == 0
        reply = project.call(*command)
        assert reply.code == 0, (changes, reply)
        assert api.running() == [(image, True)]
        assert migrated_images(api).count(image) == 1
        assert api.results()[0] == (image, "done")
    assert changes == 10
    assert not any(job["spec"]["suspend"] for job in api.cluster.get("jobs")["items"])


def test_after_a_lost_answer_to_each_change_a_second_run_converges(api, proxy):
    for changes in range(1, 10):
        proxy.left, image = changes, f"shop:v{changes}"
        assert api.deploy(image).code in (0, 6, 7)
        assert proxy.left <= 0
        assert api.deploy(image).code == 0
        assert api.running() == [(image, True)]
        assert migrated_images(api).count(image) == 1


def test_a_killed_deploy_can_be_undone_or_replaced(api, project, cluster, proxy):
    def kill(changes, image):
        assert killed_after(
            changes, proxy, project, ["--write", *api.words(f"run --image {image}")]
        )
        assert api.deploy("shop:9").error["code"] == "lock_held"
        assert api.write("unlock").data["unlocked"]

    kill(4, "shop:2")  # its Job is recorded, and has not been started
    assert api.deploy("shop:3").code == 0
    assert migrated_images(api) == ["shop:3"]

    kill(7, "shop:4-flaky")  # its pods are on their way
    assert api.results()[0] == ("shop:4-flaky", "interrupted")
    assert api.write("rollback").data["release"] == "shop:3"
    assert api.running() == [("shop:3", True)]


def test_a_kill_while_turning_back_still_ends_on_the_verified_release(api, project, cluster, proxy):
    text = (project.root / "opscli.toml").read_text()
    project.configure(text.replace(MIGRATE, 'deploy = { lease = "2s" }'))
    command = ["--write", *api.words("run --image shop:2-crash --wait 2m")]
    for changes in (3, 4):  # once the bad template is set, and once the good one is again
        assert killed_after(changes, proxy, project, command)
        reply = project.call(*command)
        assert reply.error["code"] == "rolled_back"
        assert "Took over the expired lock" in str(reply)
        assert api.running() == [("shop:1", True)]


def test_of_two_at_once_one_runs_and_a_restart_is_locked_out_too(api, project, cluster):
    api.create(MIGRATE)
    with ThreadPoolExecutor() as pool:
        rivals = as_completed(pool.submit(api.deploy, f"shop:{n}-held") for n in (2, 3))
        try:
            refused = next(rivals).result()
            restart = project.call("--write", "services", "restart", "--env", "prod", "api")
        finally:
            cluster.node.release(cluster.name)
        winner = next(rivals).result()
    assert (refused.code, refused.error["code"]) == (3, "lock_held")
    assert (restart.code, restart.error["code"]) == (3, "lock_held")
    assert api.results() == [(winner.data["release"], "done")]
    assert migrated_images(api) == [winner.data["release"]]
    assert not cluster.get("leases")["items"]


def test_ctrl_c_frees_the_lock_and_leaves_the_run_to_be_finished(api, project, cluster):
    api.create()
    command = ["--write", *api.words("run --image shop:2-held")]
    with project.start(*command, env=project.environ | {"OPSCLI_BROKER": "off"}) as process:
        eventually(lambda: api.container["image"] == "shop:2-held")
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 7
    assert "the same command finishes it" in api.read("status").data["summary"]
    cluster.node.release(cluster.name)
    assert project.call(*command).data["replaces"] == "shop:1"


def test_a_holder_that_lost_its_lock_changes_nothing_more(api, cluster):
    api.create(MIGRATE)
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(api.deploy, "shop:2-held")
        eventually(api.migrations)
        assert api.write("unlock").data["unlocked"]
        cluster.node.release(cluster.name)
    assert deploy.result().error["code"] == "lock_lost"
    assert api.container["image"] == "shop:1"
    assert api.deploy("shop:2-held").data["migration"] == "applied_earlier"
