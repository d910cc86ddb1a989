"""`services list` and `services graph`. Both come from the inventory alone."""

import re
from collections.abc import Iterator, Sequence

from opscli.config.dependencies import Graph
from opscli.config.inventory import Environment
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation, ReadPlan, Result, Step
from opscli.services.narration import introduction
from opscli.services.selection import select
from opscli.wording import listed

# Any other name could be read as Mermaid's syntax.
_MERMAID_ID = re.compile(
    r"(?!(?:end|graph|flowchart|subgraph|style|class|click|call|href|default|direction"
    r"|interpolate)$)[a-z][a-z0-9]+"
)


def plan_list(access: ReadAccess, hosts: Sequence[str]) -> ReadPlan:
    env, graph = access.env, Graph(access.env)
    names = _selected(access, hosts)
    rows = [
        {
            "name": name,
            "manager": env.services[name].manager.__struct_config__.tag,
            "hosts": _hosts_of(env, name),
            "needs": graph.needs(name),
            "deploys": env.services[name].deploy is not None or env.services[name].in_cluster,
        }
        for name in names
    ]
    return _plan(access, "List the services", names, Result({"services": rows}, listing="services"))


def plan_graph(access: ReadAccess, hosts: Sequence[str]) -> ReadPlan:
    env, graph = access.env, Graph(access.env)
    services = _selected(access, hosts)
    names = graph.order([*services, *graph.all_needs(services)])
    rows = [
        {
            "name": name,
            "kind": "service" if name in env.services else "database",
            "hosts": _hosts_of(env, name),
            "needs": graph.needs(name),
        }
        for name in names
    ]
    result = Result(
        {"nodes": rows},
        listing="nodes",
        headline="Each service, above what it needs",
        text=list(_tree(env, graph, names)),
        verbatim=_mermaid(env, graph, names) if access.options.format == "mermaid" else None,
    )
    return _plan(access, "Show what needs what", services, result)


def _plan(access: ReadAccess, summary: str, names: Sequence[str], result: Result) -> ReadPlan:
    def explain() -> Explanation:
        ending = "This comes from the inventory. No host is contacted."
        return Explanation([*(introduction(access, name) for name in names), ending], names)

    steps = [Step(summary, access.env.name, "read")]
    return ReadPlan(steps=steps, targets=names, run=lambda access: result, explain=explain)


def _selected(access: ReadAccess, hosts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(service.name for service, _ in select(access, [], hosts)))


def _hosts_of(env: Environment, name: str) -> list[str]:
    service = env.services.get(name)
    return [host.name for host in env.sites_of(service)] if service else []


def _tree(env: Environment, graph: Graph, names: Sequence[str]) -> Iterator[str]:
    """A branch is drawn once, or shared needs would make the tree grow exponentially."""
    needed = {need for name in names for need in graph.needs(name)}
    pending = [(name, "", "") for name in reversed(names) if name not in needed]
    drawn = set()
    while pending:
        name, branch, below = pending.pop()
        needs = graph.needs(name)
        if name in drawn and needs:
            yield f"{branch}{name} (see above)"
            continue
        drawn.add(name)
        yield f"{branch}{name} ({listed(_hosts_of(env, name), 4) or 'database'})"
        for place, need in enumerate(reversed(needs)):
            fork, stem = ("├── ", "│   ") if place else ("└── ", "    ")
            pending.append((need, below + fork, below + stem))


def _mermaid(env: Environment, graph: Graph, names: Sequence[str]) -> str:
    # A name may hold letters, digits and _.- and so needs no escaping inside quotes.
    ids = {
        name: name if _MERMAID_ID.fullmatch(name) else f"node_{number}"
        for number, name in enumerate(names)
    }
    lines = ["flowchart TD"]
    for name in names:
        shape = '["{}"]' if name in env.services else '[("{}")]'
        lines.append(f"  {ids[name]}{shape.format(name)}")
    lines += [f"  {ids[name]} --> {ids[need]}" for name in names for need in graph.needs(name)]
    return "\n".join(lines) + "\n"
