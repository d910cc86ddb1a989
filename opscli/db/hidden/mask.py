"""What is done to a statement's rows and errors before anyone sees them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from opscli.db.hidden.fields import STATEMENT, Field, Fields, by_position, secret_of
from opscli.db.hidden.samples import Samples
from opscli.db.hidden.text import (
    message_without_passwords,
    without_passwords,
    without_quoted,
    without_values,
)
from opscli.db.lexer import keywords
from opscli.errors import Refused
from opscli.safety.credentials import is_credential
from opscli.safety.hiding import Hiding, fold, hidden_by_default
from opscli.wording import listed

MASK = "***"
EXEMPTION = "A person can exempt a column that is no credential with read.show in the policy."

_SETTING_NAMES = keywords("name variable_name option_name column_name field")
_SETTING_VALUES = keywords("setting value variable_value option_value boot_val reset_val")
_DEFAULTS = keywords("column_default default dflt_value")
_NO_SECRET = re.compile(r"ON|OFF|\d{0,2}")
_NO_LITERAL = re.compile(r"(?i)(?:''|null|true|false|\d{0,2})(?:::.*)?|\(*\w+\(.*")
# The parts of a server's complaints that name only the schema, never a value.
_NAMES_ONLY = re.compile(
    r"""duplicate\ key\ value\ violates\ unique\ constraint\ "\w+"
    | (?:null\ value\ in\ column\ "\w+"(?:\ of\ relation\ "\w+")?
        | (?:new\ row\ for\ relation|insert\ or\ update\ on\ table|update\ or\ delete\ on\ table)
        \ "\w+")\ violates\ [a-z -]+constraint(?:\ "\w+")?
    | permission\ denied\ for\ [a-z]+\ \w+
    | (?:invalid\ input\ syntax|value\ too\ long)\ for\ type\ [a-z ]+
    | syntax\ error | division\ by\ zero | deadlock\ detected | Deadlock\ found
    | Lock\ wait\ timeout\ exceeded | You\ have\ an\ error\ in\ your\ SQL\ syntax
    | Duplicate\ entry(?:(?P<value>\ '.*')\ for\ key\ '[\w.]+'\Z)?
    | a\ foreign\ key\ constraint\ fails | [A-Z]+\ command\ denied
    | Column\ '\w+'\ cannot\ be\ null | contains\ nonaggregated\ column\ '[\w.]+'
    | (?:Data\ too\ long|Data\ truncated|Out\ of\ range\ value)\ for\ column\ '\w+'
    | Field\ '\w+'\ doesn't\ have\ a\ default\ value | [Cc]heck\ constraint\ '\w+'\ is\ violated
    | CONSTRAINT\ `[\w.]+`\ failed | database\ is\ locked
    | (?:UNIQUE|NOT\ NULL|CHECK|FOREIGN\ KEY)\ constraint\ failed(?::\ [\w.]+)?""",
    re.VERBOSE | re.DOTALL,
)
# Complaints about the statement itself. They are safe where each name is one of its own.
_MISTAKES = re.compile(
    r"""(?:column|relation)\ "?([\w.]+)"?(?:\ of\ relation\ "\w+")?\ does\ not\ exist
    | column\ (?:reference\ )?"([\w.]+)"\ (?:is\ ambiguous|must\ appear\ in\ the\ GROUP\ BY[a-z ]+)
    | function\ ([\w.]+)\([\w ,\[\]]*\)\ does\ not\ exist | operator\ does\ not\ exist:.*
    | missing\ FROM-clause\ entry\ for\ table\ "(\w+)" | syntax\ error\ at\ or\ near\ "(\w+|\W)"
    | Unknown\ column\ '([\w.]+)'\ in\ '[\w ]+' | Table\ '\w+\.(\w+)'\ doesn't\ exist
    | You\ have\ an\ error\ in\ your\ SQL\ syntax[\w ;]+\ near\ '(.*)'\ at\ line\ \d+
    | Column\ '([\w.]+)'\ in\ [\w ]+\ is\ ambiguous
    | (?:no\ such\ (?:column|table|function)|ambiguous\ column\ name):\ ([\w.]+)""",
    re.VERBOSE,
)

Change = Callable[[Any], Any]


@dataclass(frozen=True)
class Mask:
    """Column names are folded."""

    hidden: frozenset[str] = frozenset()  # by the policy, or as a catalog's passwords
    fields: Fields = ()  # the result's columns, with the credentials that they carry
    # Rows of statistics that say whose values they hold: only the hidden columns' are masked.
    samples: Samples | None = None
    by_name: bool = False  # only a column's own name can tell that it is a credential
    statements: frozenset[str] = frozenset()  # these show without hidden columns' literals
    everything: bool = False  # where the rows come from is unknown
    passwords: bool = False  # any cell may mention one
    plan: bool = False  # the rows are a plan, which may quote a credential
    # The positions, from 1, that the statement sorts or groups by.
    positions: frozenset[int] = frozenset()
    # The server's complaints may quote the rows.
    withholds_messages: bool = False
    words: frozenset[str] = frozenset()  # the statement's
    hiding: Hiding = field(default_factory=Hiding)  # with the columns of the statement's tables

    @property
    def active(self) -> bool:
        ways = (self.hidden, self.statements, self.everything, self.passwords, self.plan)
        return any(ways) or self.by_name or bool(secret_of(self.fields))

    def rows(
        self, columns: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> Iterator[Sequence[Any]]:
        if not self.active:
            return iter(rows)
        names = list(map(fold, columns))
        fields = self._fields(columns)
        changes = {}
        for index, name in enumerate(names):
            if change := self._change(name, fields[index]):
                changes[index] = change
            if index + 1 in self.positions and name in self.hidden:
                raise hidden_use(f"position {index + 1} is the hidden column {columns[index]}")
        if self.samples:
            rows = map(self._sampled([each.secret for each in fields]), rows)
        if self.passwords:
            rows = map(partial(_setting, names), rows)
        return (_changed(row, changes) for row in rows)

    def notice(self, columns: Sequence[str]) -> str | None:
        """Why cells are masked that the policy does not name."""
        origins = dict.fromkeys(it.secret for it in self._fields(columns) if _is_masked(it))
        if not origins or self.samples:
            return None
        advice = (
            "Select it as it is, or as left(…, 80)." if [*origins] == [STATEMENT] else EXEMPTION
        )
        return f"What comes from {listed(origins, 6)} is hidden, and shows as {MASK}. {advice}"

    def _fields(self, columns: Sequence[str]) -> list[Field]:
        if self.by_name:
            rules = self.hiding.rules
            return [
                Field(it, it if hidden_by_default(rules, None, "", it) else "") for it in columns
            ]
        return by_position(self.fields, list(map(fold, columns)))

    def _change(self, name: str, carried: Field) -> Change | None:
        is_secret = _is_masked(carried) and not self.samples
        is_statement = name in self.statements or carried.secret == STATEMENT
        if self.everything or is_secret or name in self.hidden:
            return lambda _: MASK  # NULL too: whether there is a value is also hidden
        if self.plan or (self.passwords and name == "lock_data"):
            return partial(_on_text, without_quoted)
        if is_statement or self.passwords:
            hiding = Hiding(self.hiding.rules, cautious=True)
            clean = without_values if is_statement else without_passwords
            return partial(_on_text, partial(clean, hiding=hiding))
        return None

    def _sampled(self, secrets: Sequence[str]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        samples, stored = self.samples, [each.column for each in self.fields]
        keys = (samples and samples.statistics.keys) or ()
        shown = {part: stored.index(key) for part, key in enumerate(keys) if key in stored}
        hidden = {tuple(key[part] for part in shown) for key in (samples and samples.hidden) or ()}

        def masked(row: Sequence[Any]) -> Sequence[Any]:
            if len(row) == len(stored) and tuple(row[at] for at in shown.values()) not in hidden:
                return row
            return [MASK if secret else cell for cell, secret in zip(row, secrets, strict=True)]

        return masked

    def message(self, text: str) -> str:
        """For the server's errors, warnings and hints."""
        mistake = _MISTAKES.fullmatch(text)
        names = re.findall(r"\w+", " ".join(filter(None, mistake.groups()))) if mistake else ()
        if not self.withholds_messages or (mistake and self.words.issuperset(map(fold, names))):
            return message_without_passwords(text)
        known = _NAMES_ONLY.search(text)
        withheld = "is withheld, because it may quote a hidden column."
        if known and known["value"]:
            return known[0].replace(known["value"], f" '{MASK}'")
        if known:
            return f"{known[0].strip()}. The rest of the server's message {withheld}"
        return f"The server's message {withheld}"


def hidden_use(reason: str, hint: str = "") -> Refused:
    return Refused(
        "hidden_column",
        f"The policy hides columns, and {reason}.",
        hint or "Name only the other columns, or use a plain SELECT *, which shows it masked.",
    )


def _is_masked(carried: Field) -> bool:
    return bool(carried.secret) and not (carried.secret == STATEMENT and carried.column)


def _changed(row: Sequence[Any], changes: dict[int, Change]) -> list[Any]:
    cells = list(row)
    for index, change in changes.items():
        cells[index] = change(cells[index])
    return cells


def _on_text(clean: Callable[[str], str], cell: Any) -> Any:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    return cleaned if isinstance(text, str) and (cleaned := clean(text)) != text else cell


def _setting(columns: Sequence[str], row: Sequence[Any]) -> Sequence[Any]:
    """Masks the value in a row that names a setting or a column, where that is a credential."""
    cells = list(zip(columns, row, strict=True))
    names = [str(cell) for column, cell in cells if column in _SETTING_NAMES]
    unnamed = not names and "option_value" in columns
    if not (unnamed or any(name == "wsrep_sst_auth" or is_credential(name) for name in names)):
        return row
    harmless = dict.fromkeys(_SETTING_VALUES, _NO_SECRET) | dict.fromkeys(_DEFAULTS, _NO_LITERAL)
    return [
        MASK if column in harmless and not harmless[column].fullmatch(str(cell or "")) else cell
        for column, cell in cells
    ]
