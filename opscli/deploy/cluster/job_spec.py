"""The migration's Job: the service's own pod with the new image, less what makes it a server."""

import re
from typing import Any

from opscli.deploy.cluster.templates import Member, containers_in
from opscli.deploy.deployment import Group
from opscli.hosts.templates import fill

# Whether it may run. Only opscli moves it, from the first to the second or the third.
STAGE, WAITING, STARTED, WITHDRAWN = "opscli/stage", "waiting", "started", "withdrawn"
_KEPT_SECONDS = 7 * 24 * 3600
_EACH_HOOK = 'for hook; do sh -c "$hook" || exit; done'
# This needs no shell, which many images lack.
_PLAIN_COMMAND = re.compile(r"/[\w@%+=:,./ -]+", re.ASCII)
_SERVER_ONLY = (
    *("args", "ports", "lifecycle", "restartPolicy", "restartPolicyRules", "resizePolicy"),
    *("livenessProbe", "readinessProbe", "startupProbe"),
)


def job_name(member: Member, run_id: str) -> str:
    start = member.workload.name[:30].replace(".", "-")
    return f"{start}-migrate-{re.sub('[^a-z0-9]', '', run_id.lower())[-20:]}"


def hooks_of(group: Group) -> list[str]:
    where = f"services.{group.name}.deploy.migrate"
    return [fill(hook, {}, where) for hook in group.settings.migrate]


def job_for(group: Group, member: Member, image: str, name: str) -> dict[str, Any]:
    """Suspended, so that it can be recorded before anything runs."""
    template = member.template
    pod, selector = template["spec"], member.workload.spec.selector
    container = next(each for each in containers_in(template) if each["name"] == member.container)
    for key in _SERVER_ONLY:
        container.pop(key, None)
    facts = {
        "OPSCLI_RELEASE": image,
        "OPSCLI_PREVIOUS_RELEASE": member.version.image,
        "OPSCLI_ENV": group.env,
        "OPSCLI_SERVICE": group.name,
    }
    variables = [each for each in container.get("env", ()) if each["name"] not in facts]
    variables += [{"name": key, "value": value} for key, value in facts.items()]
    container |= {"image": image, "command": _command(hooks_of(group)), "env": variables}

    # Another ordinary container would never end. Init containers and native sidecars stay.
    pod["containers"] = [container]
    pod["initContainers"] = [
        each for each in pod.get("initContainers", ()) if each is not container
    ]
    volumes = {each["name"] for each in pod.get("volumes", ())}  # a StatefulSet's claims are not
    for each in containers_in(template):
        each.pop("ports", None)
        for key in ("volumeMounts", "volumeDevices"):
            each[key] = [mount for mount in each.get(key, ()) if mount["name"] in volumes]
    for key in ("hostname", "subdomain", "topologySpreadConstraints"):
        pod.pop(key, None)
    pod.get("affinity", {}).pop("podAntiAffinity", None)
    # Never ready, so that a Service which selects the labels that are left sends it nothing.
    pod |= {"restartPolicy": "Never", "readinessGates": [{"conditionType": "opscli/never"}]}

    selected = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
    own = {"opscli/migrates": member.workload.name[:63].rstrip(".-")}
    labels = template["metadata"].get("labels", {})
    metadata = {
        "labels": {key: value for key, value in labels.items() if key not in selected} | own,
        "annotations": template["metadata"].get("annotations", {}),
    }
    return {
        "metadata": {"name": name, "labels": own, "annotations": {STAGE: WAITING}},
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": metadata, "spec": pod},
        },
    }


def _command(hooks: list[str]) -> list[str]:
    if len(hooks) > 1:
        words = ["sh", "-c", _EACH_HOOK, "migrate", *hooks]
    elif _PLAIN_COMMAND.fullmatch(hooks[0]):
        words = hooks[0].split()
    else:
        words = ["sh", "-c", hooks[0]]
    # The kubelet reads `$(NAME)` and `$$` before the shell does.
    return [re.sub(r"\$(?=[$(])", "$$", word) for word in words]
