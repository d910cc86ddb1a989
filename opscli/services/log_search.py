"""--grep, within bounds of time and memory.

It runs on this machine and after redaction, so that a pattern can neither load a host nor guess a
secret. grep does it because a process can be limited and ended, and Python's `re` cannot.
"""

import math
import re
import subprocess
from collections.abc import Sequence

from opscli.errors import Invalid, LimitReached
from opscli.hosts.deadline import Deadline

# grep writes out each repeat, and then needs memory by the square of the result.
LONGEST_WRITTEN_OUT = 2000
_MEMORY_KB = 256 * 1024
# The limit on processor time also ends a search whose opscli was killed.
_LIMITED = f'ulimit -v {_MEMORY_KB} 2>/dev/null; ulimit -t "$1"; exec grep -aE $3 -e "$2"'
_HINT = r"It is read as by grep -E. Put \ before a literal ( or [."
_FROM_PERL = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\t": "\t", "(?:": "("}
_IN_BRACKETS = {r"\d": "0-9", r"\w": "[:alnum:]_", r"\s": "[:space:]"}
_TOKEN = re.compile(r"\(\?:?|\{(\d*),?(\d*)\}|\\.|\[\^?\]?(?:\[:\w+:\]|[^\]])*+\]|.", re.DOTALL)


def matching(pattern: str, lines: Sequence[str], deadline: Deadline) -> list[str]:
    if "\0" in pattern:
        raise Invalid("bad_pattern", "--grep holds a NUL character.", "Remove it.")
    if len(pattern) > LONGEST_WRITTEN_OUT or _written_out(pattern) > LONGEST_WRITTEN_OUT:
        raise Invalid(
            "bad_pattern",
            f"With its repeats written out, --grep is over {LONGEST_WRITTEN_OUT:,} characters.",
            "Use + or * in place of a large {m,n}, or a shorter pattern.",
        )
    seconds, case = str(math.ceil(deadline.left) + 1), "-i" if pattern[:4] == "(?i)" else ""
    extended = _TOKEN.sub(_for_grep, pattern.removeprefix("(?i)"))
    try:
        found = subprocess.run(
            ["/bin/sh", "-c", _LIMITED, "sh", seconds, extended, case],
            input="".join(f"{line}\n" for line in lines).encode(),
            capture_output=True,
            env={"LC_ALL": "C.UTF-8"},
            timeout=deadline.left,
        )
    except subprocess.TimeoutExpired:
        raise LimitReached(
            "timeout", f"--grep took over {deadline.length}.", "Use a simpler pattern."
        ) from None
    said = found.stderr.decode(errors="replace").strip()
    if found.returncode in (0, 1):
        return found.stdout.decode(errors="replace").split("\n")[:-1]
    if found.returncode < 0 or re.search("(?i)memory|stack overflow", said):
        message = f"--grep needs over {_MEMORY_KB // 1024} MB of memory."
        raise LimitReached("memory", message, "Use a simpler pattern.")
    raise Invalid(
        "bad_pattern",
        f"--grep is not a regular expression: {said}",
        _HINT,
    )


def _for_grep(token: re.Match[str]) -> str:
    """grep takes Perl's notation for other text, and so would quietly find nothing."""
    if token[0] == "(?":
        raise Invalid(
            "bad_pattern",
            "--grep has no lookaround, named groups or flags, other than a leading (?i).",
            _HINT,
        )
    if token[0][0] == "[":
        return re.sub(r"\\.", lambda escape: _IN_BRACKETS.get(escape[0], escape[0]), token[0])
    return _FROM_PERL.get(token[0], token[0])


def _written_out(pattern: str) -> int:
    groups: list[list[int]] = [[0]]  # the sizes of the items in each open group
    for token in _TOKEN.finditer(pattern):
        items = groups[-1]
        if token[0][0] == "(":
            groups.append([0])
        elif token[0] == ")" and len(groups) > 1:
            groups[-2].append(sum(items))
            groups.pop()
        elif token[0] == "+":
            items[-1] *= 2
        elif count := token[2] or token[1]:
            items[-1] *= max(int(count), 1)
        elif token[0] not in "*?":
            items.append(1)
    return sum(map(sum, groups))
