"""What a command returns, and what running it gives. One plan is shown, approved and run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from opscli.errors import OpsError

if TYPE_CHECKING:
    from opscli.safety.access import ReadAccess, WriteAccess

Effect = Literal["read", "write"]


@dataclass(frozen=True)
class Step:
    """A domain subclasses this to carry what its runner needs, and runs these same steps."""

    summary: str
    target: str
    effect: Effect
    why: str = ""  # the reason for its place in the order


@dataclass(frozen=True)
class Explanation:
    sentences: Sequence[str]
    affects: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    data: Mapping[str, Any] = field(default_factory=dict)
    # The key of the list in `data` that CSV, JSON Lines and tables show: dicts, strings, or rows
    # under data["columns"]. The gate cuts it from the end to fit the limits, and says so.
    listing: str | None = None
    # What a person reads first. With `text`, it is followed by those lines instead of by `data`.
    headline: str | None = None
    text: Sequence[str] | None = None
    # It failed, and `data` is what there is to show.
    failure: OpsError | None = None
    # Another program's format: printed as it is, with no envelope, and with its own exit code.
    verbatim: str | None = None
    exit_code: int | None = None
    # The environment that it is about, for a command that is not run in one.
    env: str | None = None
    # Added to the audit record: counts and names, never rows.
    audit: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _Plan:
    steps: Sequence[Step]
    # What the policy judges, beyond the targets that the command line selected.
    targets: Sequence[str] = ()
    # What the plan's id hashes beside the trusted files, environment, targets, parameters and
    # pins. Nothing that drifts.
    identity: Mapping[str, Any] = field(default_factory=dict)
    # Values for the command's own parameters that the printed command carries (expect_rows).
    pins: Mapping[str, Any] = field(default_factory=dict)
    # Added to the data of --dry-run, and shown to the approver.
    details: Mapping[str, Any] = field(default_factory=dict)
    # Called only for --explain and for an approver. Without it, the steps are narrated.
    explain: Callable[[], Explanation] | None = None


@dataclass(frozen=True, kw_only=True)
class ReadPlan(_Plan):
    run: Callable[["ReadAccess"], Result]


@dataclass(frozen=True, kw_only=True)
class WritePlan(_Plan):
    run: Callable[["WriteAccess"], Result]
    # Why --write is needed, as a clause: "UPDATE changes data".
    because: str
    # The policy's verb, where it is not the command's name (db.admin).
    verb: str | None = None
    # Another verb that the policy must allow as well: scaling to zero is a stop.
    amounts_to: str | None = None
    # Looks at the targets, and returns this plan with the steps, state, pins and details that it
    # found. Called for --dry-run, --plan and an approver; the write runs the plan that it returns.
    preview: Callable[[], "WritePlan"] | None = None
    # What was seen and must still hold, such as which rows matched. The plan's id hashes it with
    # the steps, so neither may hold what drifts harmlessly. `run` checks it again under its locks.
    state: Mapping[str, Any] = field(default_factory=dict)
    # After an interruption, the same request finishes it.
    resumable: bool = False
    # It finishes an interrupted run, whose id and grant cover it although fewer steps are left.
    resumes: bool = False


Plan = ReadPlan | WritePlan


def reading(summary: str, target: str, run: Callable[["ReadAccess"], Result]) -> ReadPlan:
    """A plan of one step that reads."""
    return ReadPlan(steps=[Step(summary, target, "read")], run=run)


def never_runs(_: "WriteAccess") -> Result:
    """The `run` of a plan that was made only for the gate to show or refuse."""
    raise AssertionError("this plan was not made to run")
