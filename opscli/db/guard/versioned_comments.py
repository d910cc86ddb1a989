"""MySQL and MariaDB: whether the server reads a versioned comment as the lexer did.

The lexer goes by the version that the server states, which a proxy or an option can make up.
"""

import re

from opscli.db.guard.verdict import Catalog
from opscli.db.lexer import tokenize
from opscli.db.session import SqlError
from opscli.errors import Refused

_MOST_MARKERS = 50
_MARKER = re.compile(r"/\*(M![0-9]{0,6}|![0-9]{5,6})")
_RUN_BY_ALL = re.compile(r"!(?:[0-4][0-9]{4}|50[0-6][0-9]{2})")
_DOLLAR_QUOTES_SINCE = "!80100"


def confirm_comments(catalog: Catalog, sql: str) -> None:
    """Has the server's own parser try each version in `sql`. Most SQL has none."""
    markers = {each for each in _MARKER.findall(sql) if not _RUN_BY_ALL.fullmatch(each)}
    tokens = tokenize(sql, catalog.dialect) if "$" in sql else ()
    if catalog.dialect.engine == "mysql" and any(each.text.startswith("$") for each in tokens):
        markers.add(_DOLLAR_QUOTES_SINCE)
    if markers and not (len(markers) <= _MOST_MARKERS and _agrees(catalog, sorted(markers))):
        raise Refused(
            "unreadable_statement",
            "This server does not read a versioned comment, or $$, as its stated version would.",
            "Write the statement without /*! … */.",
        )


def _agrees(catalog: Catalog, markers: list[str]) -> bool:
    probes = [f"0 /*{marker} + 1 */" for marker in markers]
    expected = [int(len(tokenize(probe, catalog.dialect)) > 1) for probe in probes]
    try:
        answers = catalog.fetch(f"SELECT {', '.join(probes)} LIMIT 1")[0]
    except SqlError:  # before 8.2, MySQL takes a version's sixth digit for code
        return False
    return list(map(int, answers)) == expected
