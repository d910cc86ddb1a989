"""`init`: a commented starter, the demo, a database, another tool's file, or a namespace."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opscli.admin.demo import NEXT_STEPS, TRUSTED_PROGRAMS, demo_files
from opscli.admin.importing import (
    Import,
    add_databases,
    checked,
    environment_holding,
    existing_text,
    read_databases,
)
from opscli.admin.policy import offer_trust
from opscli.admin.secrets import ask_secret
from opscli.config.clusters import Cluster
from opscli.config.foreign import from_dsn
from opscli.config.keyring import Keyring
from opscli.config.location import Location
from opscli.errors import Failed, Invalid, Refused
from opscli.places import INVENTORY
from opscli.safety import trust
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, never_runs
from opscli.safety.project import TRUST_COMMAND, Snapshot, load_project
from opscli.safety.records import replace_file
from opscli.shipped import STARTERS
from opscli.wording import listed


def plan_init(
    access: ReadAccess,
    demo: bool,
    url: str | None,
    source: str | None,
    server: str | None,
    db: str | None,
    via: str | None,
) -> Plan:
    if demo + bool(url) + bool(source) > 1:
        raise Invalid("usage", "--demo, --url and --from conflict.", "Give only one of them.")
    if (server and not source) or ((db or via) and not (url or source)):
        message = "--server goes with --from, and --db and --via with --from or --url."
        raise Invalid("usage", message, access.command.example)
    caller, location = access.caller, access.location
    if "OPSCLI_CONFIG" not in caller.environ and not (source and location.config.exists()):
        location = Location.of(caller.cwd / INVENTORY, caller)
    if source:
        return _plan_import(access, location, source, server, db, via)
    _require_absent([location.config])
    if demo:
        return _plan_demo(location)

    def run(access: WriteAccess) -> Result:
        if url is None:
            starter = _starter(location, "dev") + '\n[env.dev]\npolicy = "default"\n'
            return _finish(access, location, Import(starter, "", {}, []), ["Edit opscli.toml"])
        if (found := from_dsn(url, "main", "--url")) is None:
            raise Invalid("usage", "--url is not a database's URL.", access.command.example)
        found, env, todo = checked(access, found), access.options.env or "dev", []
        if found.password:
            access.warn("The password is now in the keyring. Remove it from your shell's history.")
        elif found.engine != "sqlite" and caller.stdin.isatty():
            found = replace(found, password=ask_secret(access, "Password (empty for none): "))
        elif found.engine != "sqlite":
            name = f"{env}-{db or 'main'}"
            todo = [
                f'If it has a password, add password = "keyring:{name}" and run: '
                f"opscli --write secrets set {name}"
            ]
        added = add_databases(_starter(location, env), location, [found], env, "default", db, via)
        return _finish(access, location, added, todo)

    step = Step(f"Create {location.config}", location.config.name, "write")
    return WritePlan(steps=[step], because="this creates files", run=run)


def plan_cluster_import(access: ReadAccess, context: str | None, namespace: str | None) -> Plan:
    from opscli.admin.cluster_import import add_cluster, environment_named_for, read_workloads

    try:
        cluster = Cluster(context=context or "", namespace=namespace or "")
    except ValueError as error:
        example = "opscli --write init --cluster CONTEXT --namespace NAME"
        raise Invalid(
            "usage", f"--cluster and --namespace go together: {error}.", example
        ) from None
    caller, location = access.caller, access.location
    if "OPSCLI_CONFIG" not in caller.environ and not location.config.exists():
        location = Location.of(caller.cwd / INVENTORY, caller)
    summary = f"Add the workloads of the namespace {namespace} to {location.config}"
    steps = [Step(summary, location.config.name, "write")]
    if not access.options.write:  # or a read could look into any cluster and namespace
        return WritePlan(steps=steps, because="this changes files", run=never_runs)
    env = access.options.env or environment_named_for(cluster.context)
    text = existing_text(location) if location.config.exists() else _starter(location, env)
    workloads = read_workloads(access, location, cluster)
    added, services = add_cluster(text, location, env, cluster, workloads)

    def run(access: WriteAccess) -> Result:
        todo = [f"Add what each service needs. To allow changes, give {env} another policy"]
        result = _finish(access, location, added, todo)
        data = {key: value for key, value in result.data.items() if key != "databases"}
        return replace(result, data=data | {"services": services})

    details = {"services": services}
    return WritePlan(steps=steps, because="this changes files", details=details, run=run)


def _plan_import(
    access: ReadAccess,
    location: Location,
    source: str,
    server: str | None,
    db: str | None,
    via: str | None,
) -> Plan:
    steps = [
        Step(f"Add the databases in {source} to {location.config}", location.config.name, "write"),
        Step("Move their passwords into the keyring", "keyring", "write"),
    ]
    if not access.options.write:  # or --from would be a way for a read to see inside any file
        return WritePlan(steps=steps, because="this changes files", run=never_runs)
    found = read_databases(access, source, server)
    env = access.options.env or environment_holding(location, found) or "imported"
    text = existing_text(location) if location.config.exists() else _starter(location, env)
    added = add_databases(text, location, found, env, "read-only", db, via)
    todo = [
        f"Delete {listed(dict.fromkeys(each.origin for each in found))} from {source}. If that "
        "file was ever committed or read by an agent, change the passwords"
    ]
    return WritePlan(
        steps=steps,
        because="this changes files",
        details={"databases": added.databases},
        run=lambda access: _finish(access, location, added, todo),
    )


def _starter(location: Location, env: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", location.root.name).strip(".-") or "project"
    text = (STARTERS / "opscli.toml").read_text(encoding="utf-8")
    return text.replace("{project}", name).replace("{env}", env)


def _require_absent(paths: list[Path]) -> None:
    if present := [str(path) for path in paths if os.path.lexists(path)]:
        message = f"{listed(present, 3)} already exists, and init never overwrites."
        raise Refused("already_exists", message, "Run it in another folder, or edit what is here.")


def _finish(access: WriteAccess, location: Location, added: Import, todo: list[str]) -> Result:
    keyring = Keyring(added.project)
    for name, secret in added.secrets.items():
        access.secrets.remember(secret)
        if keyring.get(name) not in (None, secret):
            raise Refused(
                "already_exists",
                f"The keyring already holds another {name} for {added.project}.",
                "Choose other names with --env or --db.",
            )
    for name, secret in added.secrets.items():
        keyring.set(name, secret)
    replace_file(location.config, added.text.encode())
    trusted = False
    if access.caller.has_terminal:
        known = load_project(location)
        snapshot = trust.take_snapshot(location, known.manifest.profile if known else None)
        if trusted := offer_trust(access, location, snapshot):
            trust.store(access, location, snapshot)
    todo = [*todo, *[TRUST_COMMAND] * (not trusted), "opscli doctor"]
    data: dict[str, Any] = {"file": str(location.config), "databases": added.databases}
    data |= {"trusted": trusted, "next": [*todo, "opscli --write agent install --host claude"]}
    return Result(data, headline=f"Wrote {location.config.name}.")


def _plan_demo(location: Location) -> Plan:
    files = demo_files(location)
    _require_absent([location.root / name for name in files])

    def run(access: WriteAccess) -> Result:
        _create(location.root, files)
        names = (location.config.name, *TRUSTED_PROGRAMS)
        snapshot = Snapshot(location.config.name, {name: files[name] for name in names})
        trust.store(access, location, snapshot)
        data = {"created": list(files), "trusted": True, "next": NEXT_STEPS}
        return Result(data, headline="The demo is ready and trusted. Try:", text=NEXT_STEPS)

    steps = [Step(f"Create {name}", name, "write") for name in files]
    return WritePlan(steps=steps, because="this creates files", run=run)


def _create(root: Path, files: Mapping[str, bytes]) -> None:
    """All of them, or none."""
    created = []
    try:
        for name, content in files.items():
            (path := root / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                created.append(path)
                file.write(content)
    except OSError as error:
        for path in created:
            path.unlink()
        message = f"Cannot create the demo in {root}: {error.strerror}."
        raise Failed("system_error", message, "Mend that, and run it again.") from error
