"""Every other feature, on small and large inputs, through the command line and MCP."""

import json

from benchmarks import hosts
from benchmarks.bench import OFF, WARM, data_of
from benchmarks.timing import Contender, timed
from opscli.commands.table import all_commands
from tests.support.project import OPSCLI

DECLARED = """
[actions.find-order]
description = "Look up one order"
effect = "read"
db = "main"
sql = "SELECT * FROM orders WHERE id = :id"
params = { id = { type = "int" } }
"""
ONE_ROW = "UPDATE orders SET total = total + 1 WHERE id = 1"
MANY_ROWS = "UPDATE orders SET total = total + 1 WHERE id <= 1000"
LARGE = {"limit": 10_000, "max_bytes": "1MB"}
# A title, the command, its arguments in order, its options, and text that its answer must hold.
READS = [
    ("10,000 rows", "db.query", ["SELECT * FROM orders"], LARGE, "customer10000@"),
    ("Preview of 1 row", "db.query", [ONE_ROW], {"dry_run": True}, '"affected":1'),
    ("Preview of 1,000 rows", "db.query", [MANY_ROWS], {"dry_run": True}, '"affected":1000'),
    ("Explanation of SQL", "db.query", [ONE_ROW], {"explain": True}, "orders"),
    ("One table of thousands", "db.tables", ["orders"], {}, "orders"),
    ("Thousands of tables", "db.tables", [], LARGE, "part_499"),
    ("Describe", "db.describe", [["orders"]], {}, "customer"),
    ("Activity", "db.activity", [], {}, ""),
    ("Top statements", "db.top", [], {"limit": 5}, ""),
    ("Grants", "db.grants", [], {}, "GRANT"),
    ("Export of 10,000 rows", "db.export", ["SELECT * FROM orders"], {}, '"rows":10000'),
    ("A SQL action", "actions.run", ["find-order", ["id=7"]], {}, "customer7@"),
    ("Service graph", "services.graph", [], {}, "api"),
    ("Logs of 100,000 lines", "services.logs", ["api"], {"grep": "line 99999"}, "line 99999"),
    ("Health, 1 check", "health.check", [["port1"]], {}, '"status":"ok"'),
    ("Health, 200 checks", "health.check", [], {}, '"status":"ok"'),
    ("Deploy status", "deploy.status", [], {}, "api"),
    ("Capabilities", "capabilities", [], {}, "main"),
    ("Audit list", "audit.list", [], {"limit": 20}, ""),
    ("Audit verify", "audit.verify", [], {}, ""),
    ("Doctor", "doctor", [], {}, "main"),
]


def measure(bench):
    database = _set_up(bench)
    print(f"\n| Feature, in ms | {WARM} | {OFF} | MCP |\n|---|---|---|---|")
    with bench.mcp_server() as server:
        tools = {tool["name"] for tool in server.request("tools/list")[1]["tools"]}
        for title, name, arguments, options, expected in READS:
            _row(bench, title, _reading(bench, server, tools, name, arguments, options, expected))
    before = database.value("SELECT sum(total) FROM orders")
    for rows, sql in ((1, ONE_ROW), (1000, MANY_ROWS)):
        contenders = {
            name: Contender(
                lambda environ=environ, sql=sql: _write_and_undo(environ, sql),
                lambda output, rows=rows: data_of(output)["affected"] == rows,
            )
            for name, environ in ((WARM, bench.warm), (OFF, bench.off))
        }
        _row(bench, f"Write and undo of {rows:,}", contenders)
    assert database.value("SELECT sum(total) FROM orders") == before


def _set_up(bench):
    database = bench.database("postgresql")
    database.run("CREATE EXTENSION pg_stat_statements")
    for batch in range(1 if bench.quick else 10):
        numbers = range(batch * 500, batch * 500 + 500)
        database.run("".join(f"CREATE TABLE part_{number} (n INT);" for number in numbers))
    (host,) = bench.hosts(1)
    (host.home / "api.log").write_text("".join(f"line {number}\n" for number in range(100_000)))
    address = f"127.0.0.1:{database.server.port}"
    checks = "".join(f'[checks.port{n}]\nenvs = ["dev"]\ntcp = "{address}"\n' for n in range(200))
    bench.project.configure(hosts.inventory(bench, [host]) + database.table() + DECLARED + checks)
    return database


def _reading(bench, server, tools, name, arguments, options, expected):
    def answered(output):
        return json.loads(output)["ok"] and expected in output

    command = all_commands()[name]
    words = [word for each in arguments for word in (each if isinstance(each, list) else [each])]
    flags = [
        f"--{key.replace('_', '-')}{'' if value is True else f'={value}'}"
        for key, value in options.items()
    ]
    contenders = bench.opscli([*command.words, *flags, *words], answered)
    noun, *verb = command.words
    if noun in tools:
        names = [each.name for each in command.parameters if each.flag is None]
        named = dict(zip(names, arguments, strict=False)) | options
        named |= {"verb": verb[0]} if verb else {}
        contenders["MCP"] = Contender(lambda: server.call(noun, named), answered)
    return contenders


def _write_and_undo(environ, sql):
    writing, output = timed([OPSCLI, "--write", "db", "query", "--env", "dev", sql], environ)
    undo = [OPSCLI, "--write", "db", "undo", "--env", "dev", json.loads(output)["id"]]
    return writing + timed(undo, environ)[0], output


def _row(bench, title, contenders):
    medians = bench.medians(contenders, rounds=8, budget=1)
    cells = [
        f"{medians[way][0] * 1000:.1f}" if way in medians else "" for way in (WARM, OFF, "MCP")
    ]
    print(f"| {title} | {' | '.join(cells)} |")
