"""A row of the command table, from which the CLI, MCP, help and host rules all derive."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from opscli.config.inventory import TargetKind
from opscli.units import Duration, Size

if TYPE_CHECKING:
    from opscli.safety.plan import Plan

# environment: runs in one, under its policy. project: needs trusted files, and has fixed rules.
# machine: runs without trusted files, and has fixed rules.
Scope = Literal["environment", "project", "machine"]


@dataclass(frozen=True)
class Parameter:
    name: str
    flag: str | None  # None for an argument
    type: type
    multiple: bool
    required: bool
    default: Any
    help: str


@dataclass(frozen=True, kw_only=True)
class Command:
    name: str  # noun.verb, or a bare noun
    planner: Callable[..., "Plan"]  # takes a ReadAccess, then its parameters by name
    parameters: tuple[Parameter, ...]
    inherited: tuple[Parameter, ...]
    summary: str
    example: str
    effect: Literal["read", "write", "either"]
    scope: Scope
    # What the policy's `:target` means here, and the parameter that selects some of them.
    target_kind: TargetKind | None
    target_parameter: str | None
    # The verb whose read rule covers this command's planning and previews.
    reads_as: str
    # The parameter that holds SQL: `-` is stdin, --plan can supply it, and the audit redacts it.
    statement: str | None
    # A person's command: denied to agents, and never an MCP tool.
    administrative: bool
    # Its --timeout has the ceiling of an export.
    exports: bool
    extra_formats: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        return self.name.split(".")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every command inherits."""

    write: bool = False
    env: str | None = None
    dry_run: bool = False
    explain: bool = False
    read_only: bool = False
    timeout: Duration | None = None
    max_bytes: Size | None = None
    limit: int | None = None
    format: str | None = None
    verbose: bool = False
    plan: str | None = None
    reason: str | None = None
    idempotency_key: str | None = None
    ignore_drift: bool = False
    wait: Duration | None = None

    @property
    def applies(self) -> bool:
        """--write was given, and neither --dry-run nor --explain wins over it."""
        return self.write and not (self.dry_run or self.explain)


@dataclass(frozen=True)
class Request:
    command: Command
    values: Mapping[str, Any] = field(default_factory=dict)
    options: Options = Options()
