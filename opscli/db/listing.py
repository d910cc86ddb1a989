"""`db list`: the environment's databases, as the inventory has them. It connects to none."""

from opscli.config.databases import Database
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading


def plan_list(access: ReadAccess, db: str | None) -> Plan:
    databases = list(access.env.databases.values()) if db is None else [access.env.database(db)]

    def run(_: ReadAccess) -> Result:
        return Result({"databases": list(map(_described, databases))}, listing="databases")

    return reading(f"List the databases of {access.env.name}", access.env.name, run)


def _described(database: Database) -> dict[str, str | None]:
    address = database.address
    is_file = address.engine == "sqlite"
    return {
        "name": database.name,
        "engine": address.engine,
        "address": str(address),
        "database": None if is_file else address.database,
        "user": address.user or None,
        "write_user": database.write.user if database.write else address.user or None,
        "tls": None if is_file else database.tls_mode,
        "via": database.via,
    }
