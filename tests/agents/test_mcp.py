import json
from functools import partial

import anyio
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from tests.support.databases import series
from tests.support.project import OPSCLI
from tests.support.shop import FIX, fixes
from tests.support.waiting import eventually

MODES = {"2025-11-25": "legacy", "2026-07-28": "2026-07-28"}
WRITE = {"verb": "query", "env": "dev", "sql": FIX}
YES = types.ElicitResult(action="accept", content={"confirm": True})


def drive(project, scenario, *, protocol="2026-07-28", write=False, answer=None):
    async def run():
        argv = [*["--write"] * write, "mcp", "serve"]
        server = StdioServerParameters(
            command=OPSCLI, args=argv, env=project.environ, cwd=project.root
        )
        async with Client(server, mode=MODES[protocol], elicitation_callback=answer) as client:
            assert client.protocol_version == protocol
            with anyio.fail_after(120):
                await scenario(client)

    anyio.run(run)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    printed = json.loads(result.content[0].text.splitlines()[-1])
    assert result.is_error != printed["ok"]
    return printed.get("data") or printed["error"]["code"]


@pytest.mark.parametrize("protocol", MODES)
def test_without_write_it_serves_reads_and_nothing_else(shop, protocol):
    async def scenario(client):
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {
            "db",
            "health",
            "services",
            "deploy",
            "actions",
            "capabilities",
            "can",
            "audit",
        }
        read = await call(client, "db", verb="query", sql="SELECT :n", param={"n": "--write"})
        assert read["rows"] == [["--write"]]
        assert await call(client, "db", **WRITE) == "write_required"
        assert await call(client, "db_write", **WRITE) == "unknown_name"
        assert await call(client, "db", **WRITE, write=True) == "usage"
        assert await call(client, "db", verb="query", sql="SELECT 1", limit=10**6) == "over_ceiling"
        assert (await call(client, "health", name="main"))["status"] == "ok"
        uris = [each.uri for each in (await client.list_resources()).resources]
        skill, capabilities = [(await client.read_resource(uri)).contents[0].text for uri in uris]
        assert skill.startswith("---\nname: opscli")
        assert "prod" in json.loads(capabilities)["data"]["environments"]
        prompt = await client.get_prompt("incident-triage", {"env": "prod"})
        assert "in prod" in prompt.messages[0].content.text

    drive(shop, scenario, protocol=protocol)
    assert fixes(shop) == 0
    assert any(
        each["interface"] == "mcp" and each["exit"] == 3 for each in shop.audit_records()[2:]
    )


@pytest.mark.parametrize("protocol", MODES)
def test_each_write_takes_its_own_yes(shop, protocol):
    no = types.ElicitResult(action="accept", content={"confirm": False})
    answers, questions = [types.ElicitResult(action="decline"), no, YES], []

    async def answer(_, asked):
        questions.append(asked.message)
        return answers.pop(0)

    async def scenario(client):
        listed = await client.list_tools()
        assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) < 4000
        for tool in listed.tools:
            forced = (tool.meta or {}).get("anthropic/requiresUserInteraction", False)
            assert forced == tool.name.endswith("_write")
        assert await call(client, "db_write", **WRITE, dryrun=True) == "usage"
        assert (await call(client, "db_write", **WRITE, dry_run=True))["affected"] == 1
        assert await call(client, "db_write", verb="query", sql=FIX) == "env_required"
        for _ in range(2):
            assert await call(client, "db_write", **WRITE) == "not_confirmed"
        assert fixes(shop) == 0
        assert (await call(client, "db_write", **WRITE))["affected"] == 1
        assert await call(client, "db_write", **WRITE | {"env": "prod"}) == "approval_required"

    drive(shop, scenario, protocol=protocol, write=True, answer=answer)
    assert (fixes(shop), fixes(shop, "prod"), answers) == (1, 0, [])
    assert FIX in questions[0]
    assert [each.get("error") for each in shop.audit_records()].count("not_confirmed") == 2


def test_a_confirmation_cannot_be_replayed_moved_or_made_up(shop):
    async def answer(*_):
        raise AssertionError("this test answers by hand")

    async def scenario(client):
        async def send(arguments, ticket=None):
            return await client.session.call_tool(
                "db_write",
                arguments,
                request_state=ticket,
                input_responses=ticket and {"confirm": YES},
                allow_input_required=True,
            )

        moved = WRITE | {"sql": FIX.replace("+ 1", "+ 5")}
        assert (await send(moved, (await send(WRITE)).request_state)).is_error
        assert (await send(WRITE, "made-up")).is_error
        ticket = (await send(WRITE)).request_state
        assert [(await send(WRITE, ticket)).is_error for _ in range(2)] == [False, True]

    drive(shop, scenario, write=True, answer=answer)
    assert fixes(shop) == 1


def test_a_write_that_needs_a_grant_asks_for_that_alone(shop):
    async def answer(*_):
        raise AssertionError("a yes here would not let it run")

    async def scenario(client):
        write = WRITE | {"env": "prod"}
        assert await call(client, "db_write", **write) == "approval_required"
        request = shop.audit_records()[-1]["approval"]
        assert shop.terminal("--write", "approvals", "grant", request, answers=["prod"]).code == 0
        assert (await call(client, "db_write", **write))["affected"] == 1

    drive(shop, scenario, write=True, answer=answer)
    assert fixes(shop, "prod") == 1


@pytest.mark.parametrize("protocol", MODES)
def test_a_cancelled_call_stops_its_statement(project, database, protocol):
    project.configure(database.inventory())
    endless = {
        "postgresql": "SELECT count(*) AS endless FROM (SELECT generate_series(1, 1e12)) numbers",
        "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
        "SELECT count(*) FROM n",
    }.get(database.engine, "SELECT sum(a.n + b.n + c.n) AS endless FROM many a, many b, many c")
    database.run(f"CREATE TABLE many AS {series(database.engine, 10_000)}")
    on_server = database.engine != "sqlite"

    def running():
        return database.is_running("endless")

    async def scenario(client):
        async with anyio.create_task_group() as group:
            group.start_soon(partial(call, client, "db", verb="query", sql=endless, timeout="2m"))
            await anyio.to_thread.run_sync(eventually, running) if on_server else await anyio.sleep(
                1
            )
            group.cancel_scope.cancel()
        await anyio.to_thread.run_sync(
            eventually, lambda: project.audit_records()[-1].get("outcome") == "interrupted"
        )
        if on_server:
            eventually(lambda: not running())
        assert (await call(client, "db", verb="query", sql="SELECT 1"))["rows"] == [[1]]

    drive(project, scenario, protocol=protocol)


def test_a_client_that_cannot_ask_needs_a_grant(shop):
    async def scenario(client):
        assert await call(client, "db_write", **WRITE) == "approval_required"

    drive(shop, scenario, write=True)
    assert fixes(shop) == 0
