"""`db export`: a guarded read, streamed into a file."""

from collections.abc import Sequence
from time import monotonic

from opscli.db.connect import reader
from opscli.db.export.folder import new_export
from opscli.db.export.formats import FORMATS
from opscli.db.params import parse_params
from opscli.db.read import guarded_read, judged_read
from opscli.errors import unknown_name
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading
from opscli.wording import counted

_PROGRESS_SECONDS = 0.2


def plan_export(
    access: ReadAccess, sql: str, db: str | None, pairs: Sequence[str], file_format: str
) -> Plan:
    database, params = access.env.database(db), parse_params(pairs)
    if file_format not in FORMATS:
        raise unknown_name("export format", file_format, FORMATS)
    if access.options.dry_run or access.options.explain:
        with reader(access, database) as session:
            judged_read(access, session, sql, params)
    ceilings = access.policy.ceilings
    timeout = access.options.timeout or ceilings.export_timeout

    def run(access: ReadAccess) -> Result:
        path = access.state_folder("exports") / f"{access.id}.{file_format}"
        rows, shown_at = 0, 0.0
        with (
            new_export(path, ceilings) as export,
            guarded_read(access, database, sql, params, timeout=timeout) as stream,
        ):
            encoder = FORMATS[file_format](stream.columns)
            export.write(encoder.header())
            for batch in stream.batches:
                export.write(encoder.lines(batch))
                rows += len(batch)
                if monotonic() - shown_at > _PROGRESS_SECONDS:
                    shown_at = monotonic()
                    done = f"{counted(rows, 'row')}, {export.bytes / 1e6:,.1f} MB"
                    access.display.progress(database.name, done)
        facts = {"rows": rows, "bytes": export.bytes, "sha256": export.digest.hexdigest()}
        delivered = access.caller.hand_over(path, ceilings.export_quota)
        return Result(
            {"path": delivered, **facts}, headline=f"Exported {counted(rows, 'row')}", audit=facts
        )

    summary = (
        f"Stream the query's rows from {database.name} into the export folder as {file_format}, "
        f"within {timeout} and {ceilings.export_bytes}"
    )
    return reading(summary, database.name, run)
