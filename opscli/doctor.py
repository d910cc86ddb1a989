"""`doctor`: tries every secret, database, cluster and host at once, and says how to mend each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from opscli.agents import check
from opscli.config.databases import Database
from opscli.config.hosts import Host
from opscli.config.secrets import listed_references, references_in
from opscli.config.table import SecretReferences
from opscli.db.connect import reader
from opscli.db.hidden.patterns import matched_patterns
from opscli.db.releases import OLD_SERVER, supported_release
from opscli.errors import Failed, OpsError
from opscli.hosts.command import HostCommand
from opscli.hosts.fanout import Outcome, fan_out
from opscli.hosts.shell import shell_for
from opscli.safety.access import ReadAccess, read_refusal
from opscli.safety.plan import Plan, ReadPlan, Result, Step
from opscli.safety.redaction import redact_urls
from opscli.wording import counted, listed, shortened

Status = Literal["critical", "warning", "skipped", "ok"]
Finding = dict[str, str | None]

_ORDER: tuple[Status, ...] = ("critical", "warning", "skipped", "ok")
_UNMATCHED = "unmatched_pattern"
_WARNINGS = (OLD_SERVER, "policy_denied", _UNMATCHED, "lesser_rights_missing")
# What opscli's own scripts need on a host.
_TOOLS = ("cat", "grep", "head", "tail", "sleep", "mkdir", "mv", "rm")
_PROBE = HostCommand(
    script='id -un; for tool; do command -v "$tool" >/dev/null || echo "$tool" >&2; done',
    argv=_TOOLS,
    effect="read",
)


@dataclass(frozen=True, kw_only=True)
class Trial(Step):
    """`attempt` returns what it found, or raises the error that says how to mend it."""

    env: str
    kind: str
    attempt: Callable[[], str]


def plan_doctor(access: ReadAccess) -> Plan:
    names = [access.options.env] if access.options.env else list(access.project.inventory.env)
    environments = [access.in_environment(name) for name in names]
    trials = [trial for each in environments if not each.read_refusal for trial in _trials(each)]

    def run(access: ReadAccess) -> Result:
        findings = list(map(_tried, fan_out(trials, lambda trial: trial.attempt())))
        findings += [finding for each in environments for finding in _untried(each)]
        findings += [
            _finding(each.severity, None, "agent", each.subject, each.problem, each.mend)
            for each in check.findings(access)
        ]
        return _report(access, findings, _roles(environments))

    agents = Step("Check the agent hosts' rules", "agent hosts", "read")
    return ReadPlan(steps=[*trials, agents], run=run)


def _trials(access: ReadAccess) -> Iterator[Trial]:
    env = access.env

    def trial(kind: str, name: str, attempt: Callable[[], str]) -> Trial:
        summary = f"Try the {kind} {name} of {env.name}"
        return Trial(summary, name, "read", env=env.name, kind=kind, attempt=attempt)

    for references in dict.fromkeys(references_in(env)):
        yield trial("secret", _label(references), partial(_try_secret, access, references))
    for database in env.databases.values():
        yield trial("database", database.name, partial(_try_database, access, database))
    if env.databases and (access.policy.read.hide or access.policy.read.show):
        yield trial("policy", env.policy, partial(_try_patterns, access))
    if cluster := env.cluster:
        yield trial("cluster", cluster.context, partial(_try_cluster, access))
    for host in env.hosts.values():
        yield trial("host", host.name, partial(_try_host, access, host))


def _label(references: SecretReferences) -> str:
    return " or ".join(listed_references(references))


def _resolve_once(access: ReadAccess, references: SecretReferences) -> None:
    """A secret's program may ask for a fingerprint, so trials share one run, even a failed one."""

    def failure() -> OpsError | None:
        try:
            access.secrets.resolve(references)
        except OpsError as error:
            return error
        return None

    if error := access.resources.once(("doctor", references), failure):
        raise error


def _try_secret(access: ReadAccess, references: SecretReferences) -> str:
    _resolve_once(access, references)
    return "found"


def _try_database(access: ReadAccess, database: Database) -> str:
    if refusal := read_refusal(access.policy, access.env, "doctor", [database.name]):
        raise refusal
    _resolve_once(access, database.password)
    with reader(access, database) as session:
        # Reading the schema is what shows a SQLite file to be sound.
        session.fetch(
            "SELECT count(*) FROM sqlite_master" if session.engine == "sqlite" else "SELECT 1"
        )
        return supported_release(session)


def _try_patterns(access: ReadAccess) -> str:
    rules, matched = access.policy.read, set[str]()
    for database in access.env.databases.values():
        try:
            _try_database(access, database)
        except OpsError as error:
            if error.code != OLD_SERVER:
                reason = f"Its hide and show patterns cannot be checked without {database.name}."
                raise Failed(_UNMATCHED, reason, error.hint) from error
        with reader(access, database) as session:
            matched.update(matched_patterns(session, [*rules.hide, *rules.show]))
    sections = {"hide": rules.hide, "show": rules.show}
    if idle := [
        f'{key} "{it}"' for key, each in sections.items() for it in each if it not in matched
    ]:
        raise Failed(
            _UNMATCHED,
            f"No column that opscli can see matches {listed(idle)}.",
            "Compare it with `opscli db describe TABLE`, and mend the policy.",
        )
    return "each hide and show pattern matches a column"


def _try_cluster(access: ReadAccess) -> str:
    from opscli.cluster.needs import require_usable

    return require_usable(access)


def _roles(environments: Sequence[ReadAccess]) -> dict[str, str]:
    """By environment, as YAML for kubectl."""
    clusters = [(each.env, each.env.cluster) for each in environments if each.env.cluster]
    if not clusters:
        return {}
    from opscli.cluster.needs import roles_as_yaml

    return {env.name: roles_as_yaml(env, cluster.namespace) for env, cluster in clusters}


def _try_host(access: ReadAccess, host: Host) -> str:
    output = shell_for(access, host).run(_PROBE)
    if lacking := [tool for tool in _TOOLS if tool in output.stderr.splitlines()]:
        raise Failed(
            "missing_tools",
            f"{host.name} lacks {listed(lacking)}.",
            "Install them, or put them on the PATH of a shell that is not interactive.",
        )
    return f"runs commands as {output.stdout.strip()}"


def _tried(outcome: Outcome[Trial, str]) -> Finding:
    where = outcome.item.env, outcome.item.kind, outcome.item.target
    if outcome.error:
        status: Status = "warning" if outcome.error.code in _WARNINGS else "critical"
        return _finding(status, *where, outcome.error.message, outcome.error.hint)
    return _finding("ok", *where, outcome.unwrap())


def _untried(access: ReadAccess) -> Iterator[Finding]:
    env = access.env
    if refusal := access.read_refusal:
        yield _finding("warning", env.name, "environment", env.name, refusal.message, refusal.hint)
        return
    if env.cluster and env.cluster.write_context:
        detail = "It is used only under --write."
        yield _finding("skipped", env.name, "write context", env.cluster.write_context, detail)
    for database in env.databases.values():
        if database.write and database.write.password:
            detail = f"The password of {database.write.user} is fetched only under --write."
            yield _finding("skipped", env.name, "secret", _label(database.write.password), detail)


def _finding(
    status: Status, env: str | None, kind: str, name: str, detail: str, mend: str | None = None
) -> Finding:
    return {
        "status": status,
        "env": env,
        "kind": kind,
        "name": name,
        "detail": detail,
        "mend": mend,
    }


def _report(access: ReadAccess, findings: list[Finding], roles: dict[str, str]) -> Result:
    findings.sort(key=lambda finding: _ORDER.index(finding["status"]))
    for finding in findings:
        for key in ("name", "detail", "mend"):
            if text := finding[key]:
                finding[key] = shortened(redact_urls(access.secrets.redact(text)), 500)
    failed = [finding for finding in findings if finding["status"] == "critical"]
    warned = any(finding["status"] == "warning" for finding in findings)
    failure = None
    if failed:
        names = (" ".join(filter(None, [f["env"], f["kind"], f["name"]])) for f in failed)
        message = f"{counted(len(failed), 'test')} failed: {listed(dict.fromkeys(names), 6)}."
        failure = Failed("doctor_failed", message, failed[0]["mend"] or "Mend each finding.")
    status = "critical" if failed else "warning" if warned else "ok"
    return Result(
        {"status": status, "failed": len(failed), "findings": findings}
        | ({"roles": roles} if roles else {}),
        listing="findings",
        headline=f"{status}: {len(failed)} of {counted(len(findings), 'test')} failed",
        failure=failure,
    )
