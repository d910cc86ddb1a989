"""The rights that one environment needs of its cluster, and which of them its reader lacks."""

from collections.abc import Mapping

import yaml

from opscli.cluster.client import Reader, reader
from opscli.cluster.rights import RESOURCES, role
from opscli.cluster.workloads import container_of, find_workloads, require_workload
from opscli.config.clusters import WORKLOAD_KINDS, forwarded_service
from opscli.config.inventory import Environment
from opscli.errors import BadCredentials, Failed
from opscli.hosts.fanout import fan_out
from opscli.safety.access import ReadAccess
from opscli.wording import counted, listed

# Without the others, only plans and the history of deploys are poorer.
_ESSENTIAL = {
    *(f"{kind}s" for kind in WORKLOAD_KINDS),
    *("pods", "pods/log", "events", "services", "pods/portforward", "pods/exec"),
}
# An application's own ConfigMaps and Leases stay out of reach. `create` cannot be given by name.
_BY_NAME = {"configmaps": ("get", "patch"), "leases": ("get", "patch", "delete")}
_NO_SUCH_NAME = "opscli-doctor"

Verbs = Mapping[str, tuple[str, ...]]


def needed(env: Environment, *, writes: bool) -> Verbs:
    """By resource: what this inventory can come to ask, and no more."""
    services = [each for each in env.services.values() if each.in_cluster]
    kinds = {each.kubernetes.workload_kind for each in services}
    forwards = any(forwarded_service(each.via) for each in env.databases.values())
    effects = {each.effect for each in env.actions.values() if each.service}
    used = {
        **{f"{kind}s": kind in kinds for kind in WORKLOAD_KINDS},
        "replicasets": "deployment" in kinds,
        "controllerrevisions": bool(kinds - {"deployment"}),
        "pods": bool(services) or forwards,
        "services": forwards and not writes,
        "pods/portforward": forwards and not writes,
        "pods/exec": ("write" if writes else "read") in effects,
        "jobs": any(each.deploy and each.deploy.migrate for each in services),
    }
    verbs = {
        name: resource.reads + (resource.writes if writes else ())
        for name, resource in RESOURCES.items()
        if resource.namespaced and used.get(name, bool(services))
    }
    if "pods" in verbs and "statefulset" not in kinds:
        verbs["pods"] = RESOURCES["pods"].reads
    return verbs


def roles_as_yaml(env: Environment, namespace: str) -> str:
    """The reader's, then the writer's. Where a right can name its objects, it does."""
    names, roles = _names(env), []
    for title, writes in (("opscli-read", False), ("opscli-write", True)):
        anywhere, rules = dict(needed(env, writes=writes)), []
        for resource, verbs in list(anywhere.items()):
            by_name = _BY_NAME.get(resource, ("patch",)) if resource in names else ()
            if named := [verb for verb in verbs if verb in by_name]:
                anywhere[resource] = tuple(verb for verb in verbs if verb not in named)
                rule = {"apiGroups": [RESOURCES[resource].group], "resources": [resource]}
                rules.append(rule | {"resourceNames": list(names[resource]), "verbs": named})
        roles.append(role(title, namespace, {key: each for key, each in anywhere.items() if each}))
        roles[-1]["rules"] += rules
    return yaml.safe_dump_all(roles, sort_keys=False, default_flow_style=None)


def _names(env: Environment) -> dict[str, list[str]]:
    """By resource: the declared workloads, and opscli's own records of them."""
    names: dict[str, list[str]] = {}
    declared = (each.kubernetes for each in env.services.values() if each.in_cluster)
    for each in {each.workload: each for each in declared}.values():
        names.setdefault(f"{each.workload_kind}s", []).append(each.name)
        for resource in _BY_NAME:
            names.setdefault(resource, []).append(each.record_name)
    return names


def require_usable(access: ReadAccess) -> str:
    """What was found. Raises for a missing right, workload or container."""
    client, env = reader(access), access.env
    missing = _missing_rights(client, env)
    lacks = listed((f"{verb} {resource}" for verb, resource in missing), 20)
    denial = f"{client.settings.context} may not {lacks} in the namespace {client.namespace}."
    hint = "Have the Role opscli-read, under `roles`, applied and bound to its user."
    if any(resource in _ESSENTIAL for _, resource in missing):
        raise Failed("missing_rights", denial, hint)
    declared = [each.kubernetes for each in env.services.values() if each.in_cluster]
    found = find_workloads(client, declared)
    for each in declared:
        container_of(found.get(each.workload) or require_workload(client, each), each)
    if missing:
        raise Failed("lesser_rights_missing", denial, hint)
    return f"may read {counted(len(declared), 'workload')} in {client.namespace}"


def _missing_rights(client: Reader, env: Environment) -> list[tuple[str, str]]:
    """(verb, resource). Each is simply tried: asking the cluster what is allowed is a `create`."""
    names = {resource: each[0] for resource, each in _names(env).items()}

    def allowed(right: tuple[str, str]) -> bool:
        verb, resource = right
        try:
            client.attempt(resource, names.get(resource, _NO_SUCH_NAME) if verb == "get" else None)
        except (BadCredentials, Failed) as error:
            if isinstance(error, BadCredentials) and error.code != "forbidden":
                raise
            return error.code != "forbidden"
        return True

    reads = needed(env, writes=False).items()
    rights = [(verb, name) for name, verbs in reads for verb in verbs if verb in ("get", "list")]
    allowed(("list", "pods"))  # a failed login is then one error, and one run of a plugin
    return [each.item for each in fan_out(rights, allowed, parallel=4) if not each.unwrap()]
