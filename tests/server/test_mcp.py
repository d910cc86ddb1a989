"""`/mcp`, with the SDK's own client."""

import json

import anyio
import httpx2
import mcp_types as types
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from opscli.agents.mcp.tools import tools_of
from opscli.commands.table import all_commands

MODES = ["legacy", "2026-07-28"]


def drive(shop, token, scenario, mode=MODES[1], answer=None):
    async def run():
        headers = {"authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http:
            transport = streamable_http_client(f"{shop.server.url}/mcp", http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=answer) as client:
                return await scenario(client)

    return anyio.run(run)


async def call(client, tool, **arguments):
    return json.loads((await client.call_tool(tool, arguments)).content[0].text.splitlines()[-1])


def insert(client, number):
    sql = f"INSERT INTO marks VALUES ({number})"
    return call(client, "db_write", verb="query", env="dev", sql=sql)


async def offered(client):
    return {tool.name for tool in (await client.list_tools()).tools}


@pytest.mark.parametrize("mode", MODES)
def test_a_token_reads_and_writes_under_its_own_name(shop, mode):
    async def scenario(client):
        assert (await call(client, "db", verb="query", sql="SELECT 7"))["data"]["rows"] == [[7]]
        assert (await insert(client, MODES.index(mode)))["ok"]

    drive(shop, shop.token("bot"), scenario, mode)
    assert shop.marks(MODES.index(mode)) == 1
    record = shop.server.project.audit_records()[-1]
    assert (record["user"], record["interface"], record["outcome"]) == ("bot", "mcp", "done")


def test_write_tools_are_offered_only_where_the_policy_could_allow_them(shop):
    reads, every = (set(tools_of(all_commands(), with_writes=each)) for each in (False, True))
    assert drive(shop, shop.token("junior", "--profile", "junior"), offered) == every
    assert drive(shop, shop.token("bot"), offered) == reads | {"db_write"}
    assert drive(shop, shop.server.token("outsider"), offered) == reads
    reader = shop.token("reader", "--profile", "reader")
    assert drive(shop, reader, offered) == reads
    assert not drive(shop, reader, lambda client: insert(client, 10))["ok"]
    assert shop.marks(10) == 0


@pytest.mark.parametrize(("confirm", "marks"), [(True, 1), (False, 0)])
def test_a_client_that_can_ask_does(shop, confirm, marks):
    async def answer(_context, _question):
        return types.ElicitResult(action="accept", content={"confirm": confirm})

    token = shop.token("asked", "--profile", "asked")
    drive(shop, token, lambda client: insert(client, 20 + marks), answer=answer)
    assert shop.marks(20 + marks) == marks


@pytest.mark.parametrize("mode", MODES)
def test_a_client_that_cannot_ask_needs_a_grant(shop, mode):
    token = shop.token("asked", "--profile", "asked")
    said = drive(shop, token, lambda client: insert(client, 30), mode)
    assert (said["error"]["code"], shop.marks(30)) == ("approval_required", 0)


@pytest.mark.parametrize("mode", MODES)
def test_a_client_that_leaves_has_its_read_stopped(shop, mode):
    async def scenario(client):
        sql = shop.slow_read("abandoned")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: call(client, "db", verb="query", sql=sql, timeout="110s"))
            with anyio.fail_after(60):
                while not shop.database.is_running("abandoned"):
                    await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()

    drive(shop, shop.token("bot"), scenario, mode)
    shop.await_stopped("abandoned")


def test_without_a_token_it_points_to_the_discovery_document(shop):
    response = httpx2.post(f"{shop.server.url}/mcp", json={}, trust_env=False)
    metadata = f'resource_metadata="{shop.server.url}/.well-known/oauth-protected-resource/mcp"'
    assert response.status_code == 401
    assert metadata in response.headers["www-authenticate"]


def test_an_export_has_nowhere_to_go_and_is_not_left_behind(shop):
    said = drive(shop, shop.token("bot"), lambda c: call(c, "db", verb="export", sql="SELECT 1"))
    assert said["error"]["code"] == "no_client"
    assert not list(shop.server.project.state.rglob("*.csv"))
