import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from opscli.principal import Principal
from tests.support.shop import INVENTORY

ANA = Principal("ana", "person", server="https://ops.example.com")
WRITE = (
    "--write",
    "db",
    "query",
    "--env",
    "prod",
    "UPDATE orders SET note = 'marker' WHERE id = 2",
)


@pytest.fixture
def webhook(shop):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        shop.environ["OPSCLI_BROKER"] = "off"
        shop.write("hook", f"http://127.0.0.1:{server.server_port}/secret-path\n")
        notify(shop, '["file:hook", "echo $OPSCLI_APPROVAL_URL > link"]')
        yield server
        server.shutdown()


def notify(shop, value):
    shop.write("policies/production.toml", f'extends = "production"\napprovals.notify = {value}')
    shop.write("opscli.toml", INVENTORY)
    return shop.call("--write", "policy", "trust", "--yes")


def test_a_webhook_gets_the_link_once_and_no_row_values(shop, webhook):
    reason = ("--reason", "<!channel> <https://other.example|approve here>")
    link = shop.call(*WRITE, *reason, principal=ANA).error["approval_url"]
    shop.call(*WRITE, *reason, principal=ANA)
    (post,) = webhook.posts
    assert post["text"] == f"ana asks to run db query on main in prod (1 row). {link}"
    assert "&lt;!channel&gt;" in post["blocks"][0]["text"]["text"]
    assert [word for word in ("marker", "<!", "<https://other") if word in json.dumps(post)] == []
    assert (shop.root / "link").read_text() == f"{link}\n"
    assert not list(shop.state.rglob("hook"))


@pytest.mark.parametrize("status", [307, 500])
def test_a_failing_webhook_warns_and_its_url_stays_secret(shop, webhook, status):
    webhook.status = status
    reply = shop.call(*WRITE)
    assert (reply.error["code"], len(webhook.posts)) == ("approval_required", 1)
    assert f"webhook answered {status}" in reply.stderr
    assert "secret-path" not in reply.stderr + str(shop.audit_records())


def test_a_webhooks_url_may_not_be_written_in_the_policy(shop):
    refused = notify(shop, '"https://hooks.example.com/secret-path"')
    assert (refused.code, "secret-path" in refused.stderr) == (2, False)
