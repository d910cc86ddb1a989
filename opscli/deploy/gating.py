"""Which checks gate a deploy: its dependencies' and its own, less those of --ignore-check."""

from collections.abc import Collection, Sequence

from opscli.deploy.deployment import Group
from opscli.errors import Refused, unknown_name
from opscli.health.probe import check_now, labelled_checks
from opscli.health.report import HOST, Finding
from opscli.safety.access import ReadAccess
from opscli.wording import listed, shortened


def require_known_checks(group: Group, ignored: Sequence[str]) -> None:
    known = [*group.needs, *group.service_names]
    for service in group.services:
        for label in labelled_checks(service, group.env):
            known += [label, f"{service.name}:{label}"]
    for name in ignored:
        if name not in known:
            raise unknown_name("check", name, set(known), f"the deploy of {group.name}")


def counted_needs(group: Group, ignored: Sequence[str]) -> list[str]:
    return [name for name in group.needs if name not in ignored]


def waived_checks(group: Group, ignored: Sequence[str]) -> dict[str, list[str]]:
    """For each service, those of its own checks that do not gate the rollout."""
    return {
        service.name: [
            label
            for label in labelled_checks(service, group.env)
            if {service.name, label, f"{service.name}:{label}"} & set(ignored)
        ]
        for service in group.services
    }


def needs_down(
    access: ReadAccess, needs: Sequence[str], skipped: Collection[str] = ()
) -> list[Finding]:
    if not needs:
        return []
    findings = [each for each in check_now(access, needs).findings if each.check != HOST]
    elsewhere = {each.name for each in findings if each.host not in skipped}
    return [
        each
        for each in findings
        if not each.passing and not (each.host in skipped and each.name in elsewhere)
    ]


def dependency_down(group: Group, down: Sequence[Finding]) -> Refused:
    options = " ".join(f"--ignore-check {name}" for name in names_in(down))
    return Refused(
        "dependency_down",
        f"{group.name} needs {listed(names_in(down))}, which is not healthy "
        f"({shortened(str(down[0]), 300).rstrip('.')}). Nothing changed.",
        f"Mend it first (opscli health --env {group.env}) or, for a hotfix, add: "
        f"{options} --reason TEXT",
    )


def names_in(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(each.name for each in findings))
