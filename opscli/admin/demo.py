"""The files of `init --demo`."""

import json
import socket
import sqlite3
import sys
from contextlib import closing
from string import Template

from opscli.config.location import Location
from opscli.shipped import STARTERS

TRUSTED_PROGRAMS = ("demo/service.sh",)
NEXT_STEPS = (
    "opscli db query 'SELECT * FROM orders'",
    "opscli db query --dry-run \"UPDATE orders SET status = 'open' WHERE id = 4\"",
    "opscli health",
    "opscli --write services start --env dev api",
    "opscli --write deploy run --env dev api --artifact demo/v1",
    "opscli --write deploy run --env dev api --artifact demo/v2-broken",
)


def demo_files(location: Location) -> dict[str, bytes]:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(_read("shop.sql"))
        database = connection.serialize()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    inventory = Template(_read("opscli.toml")).substitute(
        port=port,
        python=json.dumps(sys.executable, ensure_ascii=False),
        deploy_path=json.dumps(str(location.root / "demo/srv"), ensure_ascii=False),
    )
    app = Template(_read("app.py.txt"))
    return {
        location.config.name: inventory.encode(),
        "shop.db": database,
        "shop-prod.db": database,
        "demo/service.sh": _read("service.sh").encode(),
        "demo/v1/app.py": app.substitute(version="v1", table="orders").encode(),
        "demo/v2-broken/app.py": app.substitute(version="v2", table="purchases").encode(),
    }


def _read(name: str) -> str:
    return (STARTERS / "demo" / name).read_text(encoding="utf-8")
