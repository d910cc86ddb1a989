"""Who else writes a workload, and would undo a change made behind their back."""

from collections.abc import Collection

from opscli.cluster.objects import Workload

_FLUX = {"kustomize": "Kustomization", "helm": "HelmRelease"}
_ARGO_MANAGERS = {"argocd-controller", "argocd-application-controller"}


def owner_of_workload(workload: Workload, field_managers: Collection[str] = ()) -> str | None:
    """What keeps it as a source elsewhere says, such as "the Argo CD application shop"."""
    labels, annotations = workload.metadata.labels, workload.metadata.annotations
    tracked = annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    if application := tracked or labels.get("argocd.argoproj.io/instance"):
        return f"the Argo CD application {application}"
    if _ARGO_MANAGERS.intersection(field_managers):
        # Before version 3, Argo CD marks its own with a label that Helm charts set too.
        application = labels.get("app.kubernetes.io/instance")
        return f"the Argo CD application {application}" if application else "Argo CD"
    for part, kind in _FLUX.items():
        prefix = f"{part}.toolkit.fluxcd.io"
        name, namespace = labels.get(f"{prefix}/name"), labels.get(f"{prefix}/namespace")
        if name and (labels | annotations).get(f"{prefix}/reconcile") != "disabled":
            return f"the Flux {kind} {f'{namespace}/' if namespace else ''}{name}"
    for owner in workload.metadata.owner_references:
        if owner.controller:
            return f"the {owner.kind} {owner.name}"
    return None


def helm_release_of(workload: Workload) -> str | None:
    labels = workload.metadata.labels
    if name := workload.metadata.annotations.get("meta.helm.sh/release-name"):
        return f"the Helm release {name}"
    if "Helm" in (labels.get("app.kubernetes.io/managed-by"), labels.get("heritage")):
        name = labels.get("app.kubernetes.io/instance") or labels.get("release")
        return f"the Helm release {name}" if name else "a Helm release"
    return None
