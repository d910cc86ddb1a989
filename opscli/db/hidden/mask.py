"""What is done to a statement's rows and errors before anyone sees them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opscli.db.hidden.columns import fold
from opscli.errors import Refused
from opscli.safety import redaction

MASK = "***"

_SETS_A_PASSWORD = re.compile(
    r"\bidentified\s+(?:by|via|with)\b|\bpassword\s*(?:for\b|[(=]|e?['\"$])", re.IGNORECASE
)
_HASH = re.compile(
    r"\*[0-9A-F]{40}\b|\bmd5[0-9a-f]{32}\b|SCRAM-SHA-256\$[\w+/=:$]++"
    r"|(?:(?<= AS )|(?<= USING ))0x[0-9A-Fa-f]{16,}+"
)
_CONNECTION_PASSWORD = re.compile(r"\b(password|pwd)=(?:'(?:[^'\\]|\\.)*+'|[^\s;'\"]++)", re.I)
_SECRET_SETTINGS = ("report_password", "wsrep_sst_auth")
# The parts of a server's complaints that name only the schema, never a value.
_NAMES_ONLY = re.compile(
    r"""duplicate\ key\ value\ violates\ unique\ constraint\ "\w+"
    | (?:null\ value\ in\ column\ "\w+"(?:\ of\ relation\ "\w+")?
        | (?:new\ row\ for\ relation|insert\ or\ update\ on\ table|update\ or\ delete\ on\ table)
        \ "\w+")\ violates\ [a-z -]+constraint(?:\ "\w+")?
    | (?:column|relation)\ "?[\w.]+"?(?:\ of\ relation\ "\w+")?\ does\ not\ exist
    | permission\ denied\ for\ [a-z]+\ \w+
    | (?:invalid\ input\ syntax|value\ too\ long)\ for\ type\ [a-z ]+
    | syntax\ error | division\ by\ zero | deadlock\ detected | Deadlock\ found
    | Lock\ wait\ timeout\ exceeded | You\ have\ an\ error\ in\ your\ SQL\ syntax
    | Duplicate\ entry | a\ foreign\ key\ constraint\ fails | [A-Z]+\ command\ denied
    | Column\ '\w+'\ cannot\ be\ null | Unknown\ column\ '[\w.]+' | Table\ '[\w.]+'\ doesn't\ exist
    | (?:Data\ too\ long|Data\ truncated|Out\ of\ range\ value)\ for\ column\ '\w+'
    | Field\ '\w+'\ doesn't\ have\ a\ default\ value | [Cc]heck\ constraint\ '\w+'\ is\ violated
    | CONSTRAINT\ `[\w.]+`\ failed | no\ such\ (?:column|table):\ [\w.]+ | database\ is\ locked
    | (?:UNIQUE|NOT\ NULL|CHECK|FOREIGN\ KEY)\ constraint\ failed(?::\ [\w.]+)?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Mask:
    """Column names are folded."""

    hidden: frozenset[str] = frozenset()
    statements: frozenset[str] = frozenset()  # these show without their literals
    everything: bool = False  # where the rows come from is unknown
    passwords: bool = False  # any cell may mention one
    # The positions, from 1, that the statement sorts or groups by.
    positions: frozenset[int] = frozenset()
    # The server's complaints may quote the rows.
    withholds_messages: bool = False

    @property
    def active(self) -> bool:
        return bool(self.hidden or self.statements or self.everything or self.passwords)

    def rows(
        self, columns: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> Iterator[Sequence[Any]]:
        if not self.active:
            return iter(rows)
        changes = {}
        for index, name in enumerate(columns):
            if change := self._change(fold(name)):
                changes[index] = change
            if index + 1 in self.positions and fold(name) in self.hidden | self.statements:
                raise hidden_use(f"position {index + 1} is the hidden column {name}")
        return (self._row(row, changes) for row in rows)

    def _change(self, name: str) -> Callable[[Any], Any] | None:
        if self.everything or name in self.hidden:
            return lambda _: MASK  # NULL too: whether there is a value is also hidden
        if name in self.statements:
            return _without_literals
        return _without_passwords if self.passwords else None

    def _row(self, row: Sequence[Any], changes: dict[int, Callable[[Any], Any]]) -> list[Any]:
        cells = list(row)
        for index, change in changes.items():
            cells[index] = change(cells[index])
        if self.passwords and len(cells) == 2 and cells[1] and cells[0] in _SECRET_SETTINGS:
            cells[1] = MASK
        return cells

    def message(self, text: str) -> str:
        """For the server's errors, warnings and hints."""
        if not self.withholds_messages:
            return str(_without_passwords(text))
        known = _NAMES_ONLY.search(text)
        withheld = "is withheld, because it may quote a hidden column."
        if known:
            return f"{known[0].strip()}. The rest of the server's message {withheld}"
        return f"The server's message {withheld}"


def hidden_use(reason: str, hint: str = "") -> Refused:
    return Refused(
        "hidden_column",
        f"The policy hides columns, and {reason}.",
        hint or "Name only the other columns, or use a plain SELECT *, which shows it masked.",
    )


def _text(cell: Any) -> Any:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell


def _without_literals(cell: Any) -> Any:
    text = _text(cell)
    return redaction.redact_sql(text, literals=True) if isinstance(text, str) else cell


def _without_passwords(cell: Any) -> Any:
    text = _text(cell)
    if not isinstance(text, str):
        return cell
    clean = _CONNECTION_PASSWORD.sub(rf"\1={MASK}", text)
    if _SETS_A_PASSWORD.search(text):
        clean = redaction.redact_sql(clean)
    clean = redaction.redact_urls(_HASH.sub(MASK, clean))
    return cell if clean == text else clean
