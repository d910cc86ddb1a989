"""`init --cluster`: an environment for one namespace, with a service for each of its workloads."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import tomlkit

from opscli.admin.importing import Import, appended
from opscli.cluster.client import reader
from opscli.cluster.objects import WORKLOADS, Container, Workload
from opscli.cluster.workloads import DEFAULT_CONTAINER
from opscli.config.clusters import Cluster
from opscli.config.inventory import Inventory
from opscli.config.location import Location
from opscli.config.parsing import parse_inventory, parse_toml
from opscli.errors import BadCredentials, Invalid, Refused
from opscli.safety.access import ReadAccess

_SIDECAR = re.compile("proxy|sidecar|envoy|nginx|exporter|agent|collector|fluent|bouncer|reloader")


def read_workloads(access: ReadAccess, location: Location, cluster: Cluster) -> list[Workload]:
    client = reader(replace(access, location=location), cluster)
    found: list[Workload] = []
    denials = []
    for kind in WORKLOADS.values():
        try:
            found += client.list(kind)
        except BadCredentials as error:
            if error.code != "forbidden":
                raise
            denials.append(error)
    if not found:
        message = f"The namespace {cluster.namespace} has no Deployment, StatefulSet or DaemonSet."
        raise denials[0] if denials else Invalid("import_failed", message, "Check its name.")
    for denial in denials:
        access.warn(f"Not all could be imported: {denial.message}")
    return found


def environment_named_for(context: str) -> str:
    """A cloud's context names are long, and end in the cluster's own."""
    return re.sub(r"[^\w.-]+", "-", context.rpartition("/")[2]).strip(".-")[:60] or "cluster"


def add_cluster(
    text: str, location: Location, env: str, cluster: Cluster, workloads: Sequence[Workload]
) -> tuple[Import, list[dict[str, Any]]]:
    """Importing again adds only new workloads. Of what is there, only `envs` may change."""
    file = location.config.name
    is_starter = "env" not in parse_toml(text.encode(), file)  # whose default_env is yet to come
    inventory = None if is_starter else parse_inventory({file: text.encode()})
    table = inventory.env.get(env) if inventory else None
    place = {"context": cluster.context, "namespace": cluster.namespace}
    own: dict[str, Any] = {} if table else {"policy": "read-only"}
    if not (table and table.cluster):
        own["cluster"] = place
    elif (table.cluster.context, table.cluster.namespace) != (cluster.context, cluster.namespace):
        message = f"{env} already has another cluster, and init never overwrites."
        raise Refused("already_exists", message, "Choose another name with --env.")
    declared, taken = {}, set[str]()
    if inventory:
        declared = inventory.services_in(env) if table else inventory.services
        taken = {*declared, *inventory.checks}
        taken |= {name for each in inventory.env.values() for name in each.databases}
    known = {each.kubernetes.workload: name for name, each in declared.items() if each.in_cluster}
    services, report = {}, []
    shared = inventory and any(each.cluster for each in inventory.env.values() if each.name != env)
    for workload in workloads:
        if (name := known.get(str(workload))) is None:
            name = workload.name[:80]
            while name in taken:
                name += f"-{str(workload).partition('/')[0]}"
            taken.add(name)
            services[name] = {"manager": _manager(workload)} | ({"envs": [env]} if shared else {})
        report.append({"env": env, "name": name, "workload": str(workload)})
    if inventory and shared:
        text = _placed(text, inventory, env, {row["name"] for row in report})
    added = ({"env": {env: own}} if own else {}) | ({"services": services} if services else {})
    text = appended(text, tomlkit.dumps(added))
    return Import(text, parse_inventory({file: text.encode()}).project, {}, []), report


def _placed(text: str, inventory: Inventory, env: str, present: Collection[str]) -> str:
    """Two namespaces seldom hold the same workloads, and one that is missing is an outage."""
    document, table = tomlkit.parse(text), inventory.env.get(env)
    tables: Any = document.get("services")
    for name, service in inventory.services.items():
        if not service.in_cluster or (table and name in table.services):
            continue
        if name in present and service.envs and env not in service.envs:
            tables[name]["envs"].append(env)
        elif name not in present and not service.envs and not (table and table.cluster):
            tables[name]["envs"] = [each for each in inventory.env if each != env]
    return tomlkit.dumps(document)


def _manager(workload: Workload) -> Any:
    manager = tomlkit.inline_table()
    manager.update({"kind": "kubernetes", "workload": str(workload)})
    template = workload.spec.template
    default = template.metadata.annotations.get(DEFAULT_CONTAINER)

    def likelihood(container: Container) -> tuple[bool, ...]:
        name = container.name
        program = re.split("[:@]", container.image.rpartition("/")[2])[0]
        helper = _SIDECAR.search(f"{name} {program}")
        own = workload.name in (name, program)
        return name == default, own, not helper, name in (*workload.name.split("-"), "app", "main")

    best, *others = sorted(template.spec.containers, key=likelihood, reverse=True)
    if others:
        manager["container"] = best.name
        manager.comment(f"its other containers: {', '.join(each.name for each in others)}")
    return manager
