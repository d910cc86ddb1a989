"""Writes a call's outcome to the caller's stdout and stderr."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import msgspec

from opscli.caller import Caller
from opscli.errors import Failed
from opscli.escaping import visible, visible_json
from opscli.safety.gate import Outcome
from opscli.safety.plan import Result
from opscli.tabular import csv_lines, distinct_names

FORMATS = ("json", "jsonl", "csv", "table")
NAGIOS_UNKNOWN = 3
CLOSED_PIPE = 141  # what a shell reports for any program whose reader has gone

_encode = msgspec.json.Encoder(enc_hook=str).encode


def report(outcome: Outcome, form: str | None, caller: Caller) -> int:
    """Returns the exit code."""
    result = outcome.result
    if form == "nagios" and result.failure and result.verbatim is None:
        verdict = f"UNKNOWN - {visible(result.failure.message).replace('|', '/')}\n"
        result = replace(result, verbatim=verdict, exit_code=NAGIOS_UNKNOWN)
    exit_code = result.failure.exit_code if result.failure else 0
    exit_code = exit_code if result.exit_code is None else result.exit_code
    form = form or ("table" if caller.stdout.isatty() else "json")
    outcome = replace(outcome, result=result)
    enveloped = form == "json" and result.verbatim is None
    try:
        if result.data or result.verbatim is not None or not result.failure:
            write(caller.stdout, _stdout(outcome, form, caller))
    except OSError as error:
        enveloped = False
        note = f"The output could not be written: {error.strerror}."
        if outcome.wrote or result.failure:  # a committed write exits 0, whatever the output
            outcome = replace(outcome, warnings=[*outcome.warnings, note])
        else:
            failure = Failed("output_failed", note, "Run it again with somewhere to write to.")
            outcome = replace(outcome, result=Result(failure=failure))
            exit_code = CLOSED_PIPE if isinstance(error, BrokenPipeError) else failure.exit_code
    with suppress(OSError):
        write(caller.stderr, _stderr(outcome, form, caller, enveloped=enveloped))
    return exit_code


def write(stream: BinaryIO, text: str) -> None:
    write_bytes(stream, text.encode(errors="backslashreplace"))


def write_bytes(stream: BinaryIO, content: bytes) -> None:
    try:
        stream.write(content)
        stream.flush()
    except OSError:
        # Or the stream would fail again, with a traceback, when it is closed.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def width_of(stream: BinaryIO) -> int:
    if columns := getattr(stream, "columns", 0):  # a terminal at the far end of a link
        return int(columns)
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or 80
    return 10**6  # a file or a pipe: a row stays on one line


def _stdout(outcome: Outcome, form: str, caller: Caller) -> str:
    result, terminal = outcome.result, caller.stdout.isatty()
    if result.verbatim is not None:
        text = result.verbatim.removesuffix("\n") + "\n" if result.verbatim else ""
        return visible(text, keep_lines=True) if terminal else text
    if form == "csv":
        columns, rows = grid(result)
        text = csv_lines([columns]) + csv_lines(rows) if columns else ""
        return visible(text, keep_lines=True) if terminal else text
    if form == "jsonl":
        text = "".join(_encode(record).decode() + "\n" for record in _records(result))
    elif form == "json":
        text = _envelope(outcome, data=result.data)
    else:
        from opscli.output.screen import as_table

        return as_table(result, outcome.env, caller, caller.stdout)
    return visible_json(text) if terminal else text


def _stderr(outcome: Outcome, form: str, caller: Caller, *, enveloped: bool) -> str:
    result, failure = outcome.result, outcome.result.failure
    warnings = list(outcome.warnings)
    if enveloped and (result.data or not failure):
        warnings = []  # they are on stdout
    elif result.data.get("truncated") and not failure and form in ("csv", "jsonl"):
        warnings.append(str(result.data.get("more", "The result is truncated: there is more.")))
    if form != "table" and failure:
        error = {"code": failure.code, "message": failure.message, "hint": failure.hint}
        text = _envelope(replace(outcome, warnings=warnings), error=error | failure.details)
        return visible_json(text) if caller.stderr.isatty() else text
    lines = [f"Warning: {warning}" for warning in warnings]
    if failure:
        label = {3: "Refused", 7: "Unknown", 130: "Stopped"}.get(failure.exit_code, "Error")
        lines.append(f"{label}: {failure.message}")
    lines = [visible(line, keep_lines=True) for line in lines]
    if lines and caller.stderr.isatty():
        import textwrap

        width = width_of(caller.stderr)
        parts = (part for line in lines for part in line.split("\n"))
        lines = [
            textwrap.fill(part, width, break_on_hyphens=False, break_long_words=False)
            for part in parts
        ]
    if failure:  # left for the terminal to wrap, so that a command can be copied
        lead = "Run" if failure.hint.startswith("opscli ") else "Next"
        lines.append(f"{lead}:  {visible(failure.hint, keep_lines=True)}")
    return "".join(f"{line}\n" for line in lines)


def _envelope(outcome: Outcome, **body: Any) -> str:
    envelope: dict[str, Any] = {"ok": outcome.result.failure is None, "id": outcome.id}
    envelope |= {"env": outcome.env} if outcome.env else {}
    envelope |= body | ({"warnings": outcome.warnings} if outcome.warnings else {})
    return _encode(envelope).decode() + "\n"


def grid(result: Result) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
    """The result as columns and rows: its listing or, with none, its data as one row."""
    if result.listing == "rows" and "columns" in result.data:
        return result.data["columns"], result.data["rows"]
    return grid_of(_records(result))


def grid_of(records: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    columns = list(dict.fromkeys(key for record in records for key in record))
    return columns, [[record.get(column) for column in columns] for record in records]


def _records(result: Result) -> Sequence[Mapping[str, Any]]:
    if result.listing is None or result.listing not in result.data:
        return [result.data]
    items = result.data[result.listing]
    if result.listing == "rows" and "columns" in result.data:
        names = distinct_names(result.data["columns"])
        return [dict(zip(names, row, strict=True)) for row in items]
    name = result.listing.removesuffix("s")
    return [item if isinstance(item, Mapping) else {name: item} for item in items]
