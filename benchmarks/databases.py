"""A small query, a query over MCP, and a large export."""

import json
import re
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import OFF, WARM, data_of
from benchmarks.timing import Contender, peak_megabytes, process
from tests.support.databases import ADMIN, PASSWORD
from tests.support.keyring import running_keyring
from tests.support.project import OPSCLI

PYTHON = "python -c pass"
SMALL = "SELECT id, customer, total FROM orders WHERE id = 42"
HUNDRED = "SELECT * FROM orders ORDER BY id LIMIT 100"


def _client(bench, database, program, did_the_work, *arguments):
    user = "-U" if program == "psql" else "-u"
    port = "-p" if program == "psql" else "-P"
    login = ["-h", "127.0.0.1", port, database.server.port, user, ADMIN]
    secrets = {"MYSQL_PWD": PASSWORD, "PGPASSWORD": PASSWORD}
    return process([program, *login, *arguments, database.name], bench.off | secrets, did_the_work)


def startup(bench):
    def found(output):
        return "customer42@example.com" in output

    python = {PYTHON: process([sys.executable, "-c", "pass"], bench.off, lambda text: not text)}
    for engine in ("mariadb", "postgresql"):
        database = bench.database(engine)
        bench.project.configure(database.inventory())
        clients = {"psql": ("psql", "-c")}
        if engine == "mariadb":
            clients = {"mariadb": ("mariadb", "-e"), "mycli": (peers.python_tool("mycli"), "-e")}
        contenders = bench.opscli(["db", "query", SMALL], found) | python
        for name, (program, flag) in clients.items():
            contenders[name] = _client(bench, database, program, found, flag, SMALL)
        work = f"A small query on {engine}"
        times = bench.race(work, contenders, rounds=60, budget=6)
        bench.targets.within(work, times, WARM, PYTHON, 2)
        if "mycli" in times:
            bench.targets.faster(work, times, WARM, "mycli", 25)
            bench.targets.faster(work, times, OFF, "mycli", 2)
    _with_keyring(bench, database, found, python)
    for work, argv, expected, code in (
        ("--help", ["--help"], "deploy", 0),
        ("can", ["can", "db.query", "main", "--env", "dev"], '"read":"allow"', 0),
        ("A refusal", ["db", "query", "DELETE FROM orders WHERE id = 1"], "write_required", 3),
    ):
        ours = bench.opscli(argv, lambda output, expected=expected: expected in output, code)
        times = bench.race(work, ours | python, rounds=40, budget=1.5)
        bench.targets.within(work, times, WARM, PYTHON, 2)


def _with_keyring(bench, database, found, python):
    with running_keyring() as keyring:
        bus = {key: value for key, value in keyring.variables.items() if key.startswith("DBUS")}
        bench.project.configure(re.sub('"file:.*"', '"keyring:main"', database.inventory()))
        bench.project.run("--write", "secrets", "set", "main", stdin=PASSWORD, env=bench.off | bus)
        contenders = python | {
            name: process([OPSCLI, "db", "query", SMALL], environ | bus, found)
            for name, environ in ((WARM, bench.warm), (OFF, bench.off))
        }
        work = f"A small query on {database.engine}, with its password in the keyring"
        bench.targets.within(
            work, bench.race(work, contenders, rounds=60, budget=3), WARM, PYTHON, 2
        )
    bench.project.configure(database.inventory())


def mcp(bench):
    def hundred_rows(output):
        return output.count("@example.com") == 100

    for engine in ("mariadb", "postgresql"):
        database = bench.database(engine)
        bench.project.configure(database.inventory())
        dsn = database.url(user=f"{ADMIN}:{PASSWORD}").replace("postgresql:", "postgres:")
        with (
            bench.mcp_server() as ours,
            bench.mcp_server(peers.dbhub(), "--transport=stdio", f"--dsn={dsn}") as dbhub,
        ):
            calls = {
                "opscli": lambda: ours.call("db", {"verb": "query", "sql": HUNDRED}),
                "DBHub": lambda: dbhub.call("execute_sql", {"sql": HUNDRED}),
            }
            work = f"100 rows over MCP from {engine}"
            contenders = {name: Contender(call, hundred_rows) for name, call in calls.items()}
            times = bench.race(work, contenders, rounds=400, budget=4)
            bench.targets.within(work, times, "opscli", "DBHub", 1)
            sizes = {name: len(call()[1].encode()) for name, call in calls.items()}
            work += f": size, against half of DBHub's {sizes['DBHub']:,}"
            bench.targets.at_most(work, sizes["opscli"], sizes["DBHub"] / 2, "bytes")
            tools = json.dumps(ours.request("tools/list")[1], separators=(",", ":"))
    bench.targets.at_most("MCP's tools/list", len(tools), 4000, "bytes")
    bench.targets.at_most("--help", len(bench.project.run("--help").stdout), 1500, "bytes")


def export(bench):
    count = 50_000 if bench.quick else 1_000_000
    database = bench.database("mariadb")
    bench.add_orders(database, "history", count)
    bench.project.configure(database.inventory())
    sql = "SELECT * FROM history"

    def exported(output, rows=count):
        path = Path(data_of(output)["path"])
        with path.open("rb") as lines:
            found = sum(1 for _ in lines)
        path.unlink()
        return found == rows + 1

    def printed(output):
        return output.count("@example.com") == count

    contenders = bench.opscli(["db", "export", sql], exported) | {
        "mycli": _client(bench, database, peers.python_tool("mycli"), printed, "--csv", "-e", sql),
        "mariadb": _client(bench, database, "mariadb", printed, "--quick", "-e", sql),
    }
    work = f"Export of {count:,} rows"
    times = bench.race(work, contenders, rounds=3, budget=5)
    bench.targets.faster(work, times, OFF, "mycli", 3)
    peaks = []
    for copies in (1, 10):
        command = [OPSCLI, "db", "export", f"SELECT history.* FROM history, seq_1_to_{copies}"]
        peak, output = peak_megabytes(command, bench.off)
        assert exported(output, count * copies)
        peaks.append(peak)
    bench.targets.at_most(f"{work}: memory", peaks[0], 150, "MB")
    bench.targets.at_most("Ten times the rows: memory, within 5%", peaks[1], peaks[0] * 1.05, "MB")
