"""A workload's pod template. It holds literal `env` values, so it is never shown or stored."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from opscli.cluster.client import Reader, Writer
from opscli.cluster.objects import WORKLOADS, Deployment, Object, Workload, empty
from opscli.cluster.workloads import container_of, missing_workload
from opscli.config.services import Service
from opscli.deploy.cluster.history import Version
from opscli.services.runtimes.patches import RESTARTED_AT

Template = dict[str, Any]


class _ReplicaSet(Object, frozen=True):
    resource = "replicasets"
    spec: dict[str, Any] = empty()


class _ControllerRevision(Object, frozen=True):
    resource = "controllerrevisions"
    data: dict[str, Any] = empty()


@dataclass(frozen=True)
class Member:
    """One service of a group, as the cluster has it."""

    service: Service
    workload: Workload
    manifest: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return self.service.name

    @property
    def container(self) -> str:
        return container_of(self.workload, self.service.kubernetes).name

    @property
    def template(self) -> Template:
        return copy.deepcopy(dict(self.manifest["spec"]["template"]))

    @cached_property
    def version(self) -> Version:
        image = container_of(self.workload, self.service.kubernetes).image
        return Version(image, self._settings_of(self.template))

    @property
    def field_managers(self) -> list[str]:
        return [each.get("manager") for each in self.manifest["metadata"].get("managedFields", ())]

    @property
    def serves(self) -> bool:
        """All its pods are of this template, and most are ready: some may just have been added."""
        workload = self.workload
        whole = workload.observed and workload.updated >= workload.present
        return whole and 2 * workload.available > workload.wanted

    def fingerprint(self, *, count: bool) -> str:
        spec = {key: value for key, value in self.manifest["spec"].items() if key != "replicas"}
        return self._digest([spec, count and self.workload.spec.replicas])

    def template_for(self, client: Reader, version: Version) -> Template | None:
        """None if the cluster keeps no revision with those settings any more."""
        for template in self._known_templates(client):
            if self._settings_of(template) == version.settings:
                return self.with_image(template, version.image)
        return None

    def with_image(self, template: Template, image: str) -> Template:
        changed = copy.deepcopy(template)
        for container in containers_in(changed):
            if container["name"] == self.container:
                container["image"] = image
        return changed

    def put(self, client: Writer, template: Template) -> "Member":
        """As stored. Raises `conflict` unless the workload is still the very one that was read."""
        version = self.workload.metadata.resource_version
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "replace", "path": "/spec/template", "value": template},
        ]
        kind = type(self.workload)
        stored = client.patch_manifest(kind, self.workload.name, patch)
        return Member(self.service, msgspec.convert(stored, kind), stored)

    def differences(self, template: Template) -> list[str]:
        """What else than its image `template` would change, by name alone."""
        before, after = self._bare(self.template), self._bare(template)
        return [path.removeprefix(".").removeprefix("spec.") for path in _paths(before, after)]

    def _known_templates(self, client: Reader) -> Iterator[Template]:
        yield self.template
        labels, uid = str(self.workload.spec.selector), self.workload.metadata.uid
        if isinstance(self.workload, Deployment):
            kept = [(each.metadata, each.spec) for each in client.list(_ReplicaSet, labels=labels)]
        else:
            revisions = client.list(_ControllerRevision, labels=labels)
            kept = [(each.metadata, each.data.get("spec", {})) for each in revisions]
        for metadata, spec in sorted(kept, key=lambda each: str(each[0].creation_timestamp))[::-1]:
            if any(owner.uid == uid for owner in metadata.owner_references):
                template = spec["template"]
                template.pop("$patch", None)
                template["metadata"].get("labels", {}).pop("pod-template-hash", None)
                yield template

    def _settings_of(self, template: Template) -> str:
        return self._digest(self._bare(template))

    def _bare(self, template: Template) -> Template:
        """Without the image, and without the mark of a restart, which makes no new release."""
        bare = self.with_image(template, "")
        bare["metadata"].pop("creationTimestamp", None)
        bare["metadata"].setdefault("annotations", {}).pop(RESTARTED_AT, None)
        return bare

    def _digest(self, value: object) -> str:
        # With the uid in it, only someone who can read the workload can test a guess at a value.
        salted = msgspec.json.encode([self.workload.metadata.uid, value], order="sorted")
        return hashlib.sha256(salted).hexdigest()[:20]


def member_of(client: Reader, service: Service) -> Member:
    declared = service.kubernetes
    kind = WORKLOADS[declared.workload_kind]
    manifest = client.manifest(kind, declared.name)
    if manifest is None:
        raise missing_workload(client, declared)
    return Member(service, msgspec.convert(manifest, kind), manifest)


def containers_in(template: Template) -> list[dict[str, Any]]:
    return [*template["spec"].get("initContainers", ()), *template["spec"]["containers"]]


def _paths(before: object, after: object, path: str = "") -> Iterator[str]:
    if before == after:
        return
    old, new = _by_name(before), _by_name(after)
    if old is None or new is None or old == new:
        yield path
        return
    for key in old | new:
        if (key in old and key in new) or key == "env":
            yield from _paths(old.get(key, []), new.get(key, []), f"{path}.{key}")
        else:
            yield f"{path}.{key}"


def _by_name(value: object) -> dict[str, Any] | None:
    if isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
        return {each["name"]: each for each in value}
    return value if isinstance(value, dict) else None
