"""The options of deploy run and deploy rollback, and the rules for them that hold anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

from opscli.deploy.journal import Action
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess


@dataclass(frozen=True, kw_only=True)
class Request:
    action: Action
    artifact: str | None = None
    ref: str | None = None
    image: str | None = None
    skip_hosts: Sequence[str] = ()
    ignored: Sequence[str] = ()
    # What a preview pins, under the names of the command's options.
    digest: str | None = None
    to: str | None = None
    expect_hosts: str | None = None
    replaces: str | None = None

    def require_reason(self, access: ReadAccess) -> None:
        if (self.skip_hosts or self.ignored) and not (access.options.reason or "").strip():
            raise Invalid(
                "reason_required",
                "--skip-host and --ignore-check need a reason.",
                "Add --reason TEXT. It is shown to the approver and kept in the history.",
            )
