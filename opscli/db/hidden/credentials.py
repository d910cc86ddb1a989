"""Where the credentials in a statement's tables end up, through all the views and functions."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.tables import Table
from opscli.db.guard.verdict import Source, Statement
from opscli.db.hidden.catalogs import statement_columns
from opscli.db.hidden.changes import Flow
from opscli.db.hidden.fields import (
    STATEMENT,
    UNKNOWN,
    Field,
    Fields,
    either,
    is_exact,
    secret_of,
    unordered,
)
from opscli.db.hidden.flow import Memory
from opscli.db.hidden.mask import EXEMPTION
from opscli.db.hidden.reach import Reach
from opscli.db.lexer import plain_text_of
from opscli.errors import Refused
from opscli.safety.credentials import is_credential
from opscli.safety.hiding import fold, hidden_by_default, matches

MOST_BRACKETS = 60
_MOST_PASSES = 30


@dataclass(frozen=True)
class Trace:
    fields: Fields = ()  # the result's
    involved: bool = False  # some table has a credential
    computes: bool = False  # with one, so that the server may quote it
    # The names in the statement that stand for one.
    names: frozenset[str] = frozenset()


def trace(reach: Reach, statement: Statement) -> Trace:
    """Raises `Refused` if a credential would leave by a way that no mask covers."""
    tracer = _Tracer(reach, statement)
    if not tracer.is_involved():
        return Trace()
    if any(max(source.code.depths, default=0) > MOST_BRACKETS for source in statement.sources):
        raise _too_deep(f"nests over {MOST_BRACKETS} brackets")
    for _ in range(_MOST_PASSES):
        before = tracer.state()
        flows = tracer.follow()
        if tracer.state() == before:
            break
    else:
        raise _too_deep("passes it through too many WITH queries")
    own = flows[0]
    if own.copied:
        raise Refused(
            "hidden_column",
            f"This would copy {own.copied} to where it is not hidden.",
            f"Leave the column out. To save a result with it masked: opscli db export. {EXEMPTION}",
        )
    if own.compared:
        raise Refused(
            "hidden_column",
            f"Matching a part of {own.compared} against other columns could spell it out.",
            f"Compare it whole, or with a constant. {EXEMPTION}",
        )
    fields = tracer.results[0]
    # An operator, a cast or an aggregate can run a function that the statement does not name.
    for number, source in enumerate(statement.sources):
        gives_a_value = source.kind != "rule" or "a default of" in source.name
        unplaced = gives_a_value and number not in tracer.used
        if unplaced and (secret := secret_of(tracer.results[number])):
            fields = (Field("*", secret),)
    # Nothing is known of a table in a clause that was not followed, such as SHOW's WHERE.
    computes = own.computes or bool(own.unread) or len(flows) > 1
    return Trace(fields, True, computes, frozenset(tracer.memories[0].secrets))


def _too_deep(reason: str) -> Refused:
    return Refused("too_deep", f"The statement reads a credential, and {reason}.", "Split it up.")


@dataclass
class _Tracer:
    reach: Reach
    statement: Statement
    results: dict[int, Fields] = field(default_factory=dict)  # by the number of their source
    memories: dict[int, Memory] = field(default_factory=lambda: defaultdict(Memory))
    used: set[int] = field(default_factory=lambda: {0})

    def __post_init__(self) -> None:
        self._numbers = defaultdict(list)
        for number, source in enumerate(self.statement.sources):
            self._numbers[fold(source.name)].append(number)

    def is_involved(self) -> bool:
        return any(
            any(secret_of(self._columns(source, table)) for table in source.relations)
            or any(_setting(source.code, call.last) for call in source.code.calls)
            for source in self.statement.sources
        )

    def state(self) -> object:
        return dict(self.results), [
            (dict(m.common), dict(m.secrets)) for m in self.memories.values()
        ]

    def follow(self) -> list[Flow]:
        """One pass, from the deepest source up."""
        flows = []
        for number, source in reversed(list(enumerate(self.statement.sources))):
            columns = partial(self._columns, source)
            flow = Flow(source.code, self.memories[number], columns, self._called)
            if source.kind == "statement":
                self.results[number] = flow.statement()
            elif source.kind == "view":
                self.results[number] = flow.view()
            else:
                self.results[number] = flow.program(source.columns)
            flows.append(flow)
        return flows[::-1]

    def _results_of(self, name: str) -> Fields:
        numbers = self._numbers.get(fold(name), [])
        self.used.update(numbers)
        return either(self.results.get(number, ()) for number in numbers)

    def _called(self, code: Code, at: int) -> Fields:
        if setting := _setting(code, at):
            return (Field("", setting),)
        return self._results_of(f"{code.name(at)}()")

    def _columns(self, source: Source, reference: Reference) -> Fields:
        found = self.reach.meant(source, reference)
        defined = self._results_of(f"the view {reference.name}")
        fields = either(self._fields(table, defined) for table in found) or defined
        origins = dict.fromkeys(statement_columns(self.reach, source, reference), STATEMENT)
        if samples := self.reach.samples(source, reference):
            origins = {name: f"{reference.name}.{name}" for name in samples.statistics.values}
        if origins:
            listed = fields or unordered(Field(name, "", name) for name in sorted(origins))
            return tuple(
                Field(it.name, origins[it.name], it.name) if it.name in origins else it
                for it in listed
            )
        rules, listed_names = self.reach.rules, {each.name for each in fields}
        unlisted = [
            Field(fold(name), f"{reference.name}.{name}", fold(name), starred=False)
            for name in self.reach.unlisted(source)
            if fold(name) not in listed_names
            and hidden_by_default(rules, reference.schema, reference.name, name)
        ]
        return (*(fields or [UNKNOWN]), *unlisted) if unlisted else fields

    def _fields(self, table: Table, defined: Fields) -> Fields:
        """`defined` is what a view's query gives."""
        rules = self.reach.rules
        secret = self.reach.credentials_of(table)
        aligned = is_exact(defined) and len(defined) == len(table.columns)
        fields = []
        for at, column in enumerate(table.columns):
            name = fold(column.name)
            origin = f"{table.name}.{column.name}" if name in secret else ""
            stored = "" if origin and column.generated_from else name
            if aligned:
                # A column that is only handed on is as hidden, or as exempt, as it was.
                origin = defined[at].secret or ("" if defined[at].column == name else origin)
                stored = defined[at].column
            elif defined:
                origin = origin or secret_of(it for it in defined if it.name in (name, "", "*"))
                if name not in {each.name for each in defined}:
                    origin = origin or secret_of(defined)
            if origin and matches(rules.show, table.schema, table.name, column.name):
                origin = ""
            fields.append(Field(name, origin, stored, column.starred))
        return tuple(fields)


def _setting(code: Code, call: int) -> str:
    """The credential that PostgreSQL's current_setting() is asked for."""
    if code.name(call) != "current_setting" or call + 2 >= len(code):
        return ""
    name = plain_text_of(code.tokens[call + 2]) or ""
    return name if is_credential(name) else ""
