"""The API server, within one namespace. A Reader has no way to send anything but GET.

    pods = reader(access).list(Pod, labels="app=api")
    writer(access).patch(Deployment, "api", {"spec": {"replicas": 3}})

A subclass of `Object` names its resource, which must be among `rights.RESOURCES`. Errors:

Unreachable, BadCredentials   no connection, no login, or no right (`forbidden`)
LimitReached                  a read timed out
Failed                        `not_found`, `conflict`, or `cluster_refused` with the server's reason
OutcomeUnknown                a write was sent, and no clear answer came
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Self, TypeVar
from urllib.parse import urlencode

import msgspec

from opscli.cluster.endpoint import Answer, Endpoint, Lost
from opscli.cluster.objects import Object, Part
from opscli.cluster.rights import RESOURCES
from opscli.cluster.settings import Settings, settings_for
from opscli.config.clusters import OBJECT_NAME, Cluster
from opscli.errors import (
    BadCredentials,
    Failed,
    Interrupted,
    Invalid,
    LimitReached,
    OpsError,
    OutcomeUnknown,
    Refused,
    Unreachable,
)
from opscli.hosts.deadline import Deadline, pause
from opscli.pool import Pool
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.wording import shortened

MOST_OBJECTS = 20_000
_PAGE = 500
_PATCHES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}

Kind = TypeVar("Kind", bound=Object)
Decoded = TypeVar("Decoded")
Query = Mapping[str, str | int | list[str] | None]

_endpoints: Pool[Endpoint] = Pool()


class _Paging(Part, frozen=True):
    more: str = msgspec.field(default="", name="continue")


class _Page(Part, Generic[Kind], frozen=True):
    metadata: _Paging = _Paging()
    items: list[Kind] | None = None


class _Status(Part, frozen=True):
    message: str = ""


def reader(access: ReadAccess, cluster: Cluster | None = None) -> "Reader":
    """Of the environment's cluster, unless one is given. It connects to nothing yet."""
    access.require_read()
    cluster = cluster or _cluster_of(access)
    return Reader(access, cluster.namespace, *_login(access, cluster, cluster.context))


def writer(access: WriteAccess) -> "Writer":
    """The only use of `write_context`."""
    if not isinstance(access, WriteAccess):
        message = "The cluster cannot be changed as part of a read."
        raise Refused("write_required", message, "Put --write first.")
    cluster = _cluster_of(access)
    context = cluster.write_context or cluster.context
    return Writer(access, cluster.namespace, *_login(access, cluster, context))


def _cluster_of(access: ReadAccess) -> Cluster:
    if access.env.cluster is None:
        hint = f"Declare it under [env.{access.env.name}.cluster] in opscli.toml."
        raise Invalid("no_cluster", f"{access.env.name} has no cluster.", hint)
    return access.env.cluster


def _login(access: ReadAccess, cluster: Cluster, context: str) -> tuple[Settings, Endpoint]:
    def take() -> tuple[Settings, Endpoint]:
        settings = settings_for(access, cluster, context)
        endpoint = _endpoints.take(settings) or Endpoint(settings)
        access.resources.closing.callback(_endpoints.release, settings, endpoint)
        return settings, endpoint

    return access.resources.once(("cluster", cluster.kubeconfig, context), take)


@dataclass(frozen=True)
class Reader:
    """Safe to use from many threads."""

    access: ReadAccess
    namespace: str
    settings: Settings
    endpoint: Endpoint
    shared_deadline: Deadline | None = None

    def until(self, deadline: Deadline) -> Self:
        """All requests share `deadline`. Otherwise each has the call's timeout."""
        return replace(self, shared_deadline=deadline)

    def deadline(self) -> Deadline:
        return self.shared_deadline or Deadline(self.access.limits.timeout)

    def get(self, kind: type[Kind], name: str) -> Kind | None:
        return self._get(kind.resource, name, kind)

    def manifest(self, kind: type[Object], name: str) -> dict[str, Any] | None:
        """All of it, literal `env` values included: show none of it."""
        return self._get(kind.resource, name, dict)

    def _get(self, resource: str, name: str, kind: type[Decoded]) -> Decoded | None:
        try:
            return self._decoded(self._request("GET", self.target(resource, name)), kind)
        except Failed as error:
            if error.code != "not_found":
                raise
            return None

    def list(
        self, kind: type[Kind], *, labels: str = "", fields: str = "", first: int | None = None
    ) -> list[Kind]:
        """All that match or, with `first`, at most about that many."""
        found: list[Kind] = []
        query = {"labelSelector": labels, "fieldSelector": fields, "continue": ""}
        while True:
            size = {"limit": min(first or _PAGE, _PAGE)}
            body = self._request("GET", self.target(kind.resource, None, {**query, **size}))
            page: _Page[Kind] = self._decoded(body, _Page[kind])  # type: ignore[valid-type]
            found += page.items or ()
            if not page.metadata.more or (first and len(found) >= first):
                return found
            if len(found) >= MOST_OBJECTS:
                message = f"There are over {MOST_OBJECTS:,} such {kind.resource}."
                raise LimitReached("too_large", message, "opscli reads no more than that.")
            query["continue"] = page.metadata.more

    def attempt(self, resource: str, name: str | None) -> None:
        """Gets `name` or, without one, lists: only to see whether that is refused."""
        self._request("GET", self.target(resource, name, None if name else {"limit": 1}))

    def log(self, pod: str, query: Query) -> bytes:
        """Raw: redact what you show."""
        return self._request("GET", self.target("pods/log", pod, query))

    def target(self, resource: str, name: str | None, query: Query | None = None) -> str:
        """Every path is made here, so none leaves the namespace or the table of resources."""
        if name is not None and not OBJECT_NAME.fullmatch(name):
            message = f"{shortened(name, 80)!r} cannot be a name in a cluster."
            raise Invalid("bad_name", message, "Use lower-case letters, digits, '-' and '.'.")
        known, (plural, _, below) = RESOURCES[resource], resource.partition("/")
        parts = ["apis" if known.group else "api", known.version]
        parts += ["namespaces", self.namespace] if known.namespaced else []
        given = urlencode({key: value for key, value in (query or {}).items() if value}, doseq=True)
        path = "/".join(filter(None, [*parts, plural, name, below]))
        return f"/{path}?{given}" if given else f"/{path}"

    def authorization(self, deadline: Deadline) -> str:
        token = self.access.secrets.remember(self.endpoint.plugin_token(deadline))
        return f"Bearer {token}" if token else self.settings.authorization

    def _request(
        self, method: str, target: str, body: bytes = b"", content_type: str = ""
    ) -> bytes:
        if method != "GET" and not isinstance(self, Writer):
            raise Refused("write_required", "A read changes no cluster.", "Put --write first.")
        deadline, renewed = self.deadline(), False
        self.access.display.debug("cluster", method=method, path=target.partition("?")[0])
        while True:
            headers = self.endpoint.headers(self.authorization(deadline))
            headers += [("Accept", "application/json, */*")]
            headers += [("Content-Type", content_type)] if body else []
            try:
                answer = self.endpoint.exchange(method, target, headers, body, deadline)
            except (Lost, Interrupted) as error:
                raise self._lost(method, error, deadline) from error
            # Neither of these two was acted on, so even a write can be sent again.
            if answer.status == 401 and not renewed and self.endpoint.forget_login():
                renewed = True
            elif answer.status == 429 and (wait := _seconds(answer.retry_after)) < deadline.left:
                pause(wait)
            elif 200 <= answer.status < 300:
                return answer.body
            else:
                raise self.refusal(method, answer)

    def _decoded(self, body: bytes, kind: type[Decoded]) -> Decoded:
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.DecodeError as error:
            raise Unreachable(
                "not_a_cluster",
                f"{self.settings.url.netloc} does not answer as an API server does.",
                f"Check the server of {self.settings.context}, and any login page in front of it.",
            ) from error

    def _lost(self, method: str, error: Exception, deadline: Deadline) -> OpsError:
        context = self.settings.context
        if method != "GET":
            return _unknown(f"No answer came from {context}: {str(error).rstrip('.')}.")
        if isinstance(error, Interrupted):
            return error
        if not deadline.left:
            message = f"The cluster {context} did not answer within {deadline.length}."
            return LimitReached("timeout", message, "Raise --timeout.")
        return Unreachable(
            "cluster_unreachable", f"The connection to {context} broke: {error}.", "Run it again."
        )

    def refusal(self, method: str, answer: Answer) -> OpsError:
        context, said = self.settings.context, _reason(answer)
        if answer.status == 401:
            check = shlex.join(["kubectl", "--context", context, "version"])
            message = f"The cluster does not accept the credentials of {context}."
            return BadCredentials("login_refused", message, f"Log in again, and try: {check}")
        if answer.status == 403 and re.search(r'User ".*" cannot ', said):
            hint = "opscli doctor names the missing rights, and prints a Role that has them."
            return BadCredentials("forbidden", f"{said}.", hint)
        if answer.status >= 500 and method != "GET":
            return _unknown(f"The cluster {context} answered {answer.status}: {said}.")
        if answer.status in (429, 502, 503, 504):
            message = f"The cluster {context} cannot answer now: {said}."
            return Unreachable("cluster_unreachable", message, "Run it again.")
        code = {404: "not_found", 409: "conflict"}.get(answer.status, "cluster_refused")
        return Failed(code, f"The cluster says: {said}.", "Mend that, and run it again.")


class Writer(Reader):
    """Made by `writer` alone. Put `metadata.resourceVersion` in a patch to make it conditional."""

    def create(self, kind: type[Kind], manifest: Mapping[str, Any]) -> Kind:
        return self._change("POST", kind.resource, None, manifest, "application/json", kind)

    def patch(
        self,
        kind: type[Kind],
        name: str,
        patch: object,
        how: Literal["merge", "strategic", "json"] = "merge",
    ) -> Kind:
        return self._change("PATCH", kind.resource, name, patch, _PATCHES[how], kind)

    def patch_manifest(self, kind: type[Object], name: str, patch: object) -> dict[str, Any]:
        """A JSON patch. Returns all that was stored, as `manifest` does."""
        return self._change("PATCH", kind.resource, name, patch, _PATCHES["json"], dict)

    def delete(self, kind: type[Object], name: str, **preconditions: str) -> None:
        """`preconditions` are `uid` and `resourceVersion`. What it owns goes with it."""
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        target = self.target(kind.resource, name)
        self._request("DELETE", target, msgspec.json.encode(options), "application/json")

    def _change(
        self,
        method: str,
        resource: str,
        name: str | None,
        body: object,
        content_type: str,
        kind: type[Decoded],
    ) -> Decoded:
        target = self.target(resource, name, {"fieldManager": "opscli"})
        answer = self._request(method, target, msgspec.json.encode(body), content_type)
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            raise _unknown(f"The answer of {self.settings.context} cannot be read.") from error


def _unknown(message: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        "outcome_unknown",
        f"{message} The change may or may not have been made.",
        "Find out: opscli services status",
    )


def _seconds(retry_after: str | None) -> float:
    return max(int(retry_after), 0.2) if retry_after and retry_after.isdecimal() else 1


def _reason(answer: Answer) -> str:
    try:
        said = msgspec.json.decode(answer.body, type=_Status).message
    except msgspec.DecodeError:
        said = ""  # a page from something in front of the API server
    # A validation error quotes the value, which can be a whole pod with its variables.
    said = re.sub(r"(?s)(Invalid value|Duplicate value|Unsupported value): .*", r"\1", said)
    return shortened(" ".join(said.split()), 400).rstrip(".") or f"HTTP {answer.status}"
