"""How long the application waits behind opscli. Here the milliseconds are the promise."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.databases import SERVER_ENGINES, Servers, series
from tests.support.project import OPSCLI
from tests.support.waiting import eventually

POLICY = '[read]\nallow = ["*"]\n[write]\ndefault = "ask"\n'
WRITE = ("--write", "db", "query", "--env", "dev", "--timeout", "60s")
SLOW = "SELECT count(*) FROM items a, items b, items c, items d WHERE a.id + b.id > c.id - d.id"
READ_ROW = "SELECT qty FROM items WHERE id = 1"
# What is in the way, opscli's call, what then queues behind that, and what the application does.
SCENES = {
    "an ALTER": (READ_ROW, (*WRITE, "ALTER TABLE items ADD a INT"), None, READ_ROW),
    "a blocked UPDATE": (
        "UPDATE items SET qty = 0 WHERE id = 2",
        (*WRITE, "UPDATE items SET qty = 1 WHERE id < 3"),
        None,
        f"{READ_ROW} FOR UPDATE",
    ),
    "an export": ("SELECT 1", ("db", "export", SLOW), "ALTER TABLE items ADD b INT", READ_ROW),
}


def waits(bench):
    servers = Servers()
    for engine in SERVER_ENGINES:
        with ExitStack() as stack:
            stack.callback(servers[engine].remove)
            database = servers.create(engine)
            database.run(
                "CREATE TABLE items (id INT PRIMARY KEY, qty INT);"
                f"INSERT INTO items SELECT n, 0 FROM ({series(engine, 1000)}) s"
            )
            bench.project.configure(database.inventory(), POLICY)
            for name, scene in SCENES.items():
                longest = _longest_wait(bench, database, *scene) * 1000
                bench.targets.at_most(f"Wait behind {name}, {engine}", longest, 1500, "ms")


def _longest_wait(bench, database, held, argv, migration, application):
    cursor, holder, longest = database.connect().cursor(), database.connect().cursor(), 0
    holder.execute("BEGIN")
    holder.execute(held)
    with (
        subprocess.Popen([OPSCLI, *argv], env=bench.off, stderr=subprocess.PIPE) as call,
        ThreadPoolExecutor() as threads,
    ):
        if migration:
            eventually(lambda: database.is_running(argv[-1]))
            threads.submit(database.run, migration)
        while call.poll() is None:
            began = time.monotonic()
            cursor.execute(application)
            longest = max(longest, time.monotonic() - began)
            time.sleep(0.01)
        said = call.stderr.read()
    assert (b'"gave_way"' if migration else b'"lock_wait"') in said, said
    holder.execute("ROLLBACK")
    return longest
