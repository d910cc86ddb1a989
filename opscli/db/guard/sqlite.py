"""SQLite. It has no stored functions, and opscli loads no extensions: its functions are known."""

from collections.abc import Iterator

from opscli.db.guard.code import Code
from opscli.db.guard.unresolved import must_be_a_table, unresolved
from opscli.db.guard.verdict import Catalog, Concern, Source
from opscli.db.lexer import keywords, tokenize
from opscli.safety.policy import Policy

# The argument of these names a table or an index. Any other pragma's argument sets it.
INSPECTING_PRAGMAS = keywords("""
    table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list
    foreign_key_check integrity_check quick_check
""")
REPORTING_PRAGMAS = keywords("""
    analysis_limit application_id auto_vacuum automatic_index busy_timeout cache_size cache_spill
    cell_size_check checkpoint_fullfsync collation_list compile_options count_changes data_version
    database_list default_cache_size defer_foreign_keys empty_result_callbacks encoding
    foreign_keys freelist_count full_column_names fullfsync function_list hard_heap_limit
    ignore_check_constraints journal_mode journal_size_limit legacy_alter_table locking_mode
    max_page_count mmap_size module_list page_count page_size pragma_list query_only
    read_uncommitted recursive_triggers reverse_unordered_selects schema_version secure_delete
    short_column_names soft_heap_limit synchronous temp_store threads trusted_schema user_version
    wal_autocheckpoint writable_schema
""")
_ACTING_FUNCTIONS = keywords("""
    load_extension fts3_tokenizer fts5 optimize sqlite_log readfile writefile edit fsdir zipfile
""")
_BUILT_IN_TABLES = ("sqlite_", "pragma_", "json_", "jsonb_", "dbstat")
_RELATIONS = """SELECT name, CASE type WHEN 'view' THEN sql END FROM sqlite_master
WHERE type IN ('view', 'table') AND name COLLATE NOCASE IN ({names})"""


def pragma_reads(code: Code) -> bool:
    at = 3 if code.key(2) == "." else 1
    name = code.name(at).lower() if code.may_be_name(at) else ""
    return name in INSPECTING_PRAGMAS or (name in REPORTING_PRAGMAS and len(code) == at + 1)


def resolve(catalog: Catalog, source: Source, policy: Policy) -> Iterator[Concern | Source]:
    code = source.code
    for call in code.calls:
        if call.name.lower() in _ACTING_FUNCTIONS and call.last not in code.common_tables:
            yield Concern("admin", f"{call.name}() acts on more than its arguments")
    if not code.relations:
        return
    named = {_folded(each.name): each for each in source.relations}
    listed = ", ".join("'" + name.replace("'", "''") + "'" for name in named if "\0" not in name)
    stored = {_folded(name): sql for name, sql in catalog.fetch(_RELATIONS.format(names=listed))}
    for name, relation in named.items():
        if name in stored and not name.startswith("sqlite_"):
            if text := stored[name]:
                body = Code(tokenize(text, code.dialect), code.dialect)
                yield Source(body, "view", f"the view {name}")
        elif name in ("pragma_optimize", "pragma_wal_checkpoint", "pragma_incremental_vacuum"):
            yield Concern("admin", f"{name} rewrites storage or statistics")
        elif code.changes and name.startswith("sqlite_"):
            yield Concern("admin", f"{name} belongs to SQLite itself")
        elif name.startswith(_BUILT_IN_TABLES):
            continue
        elif source.kind == "view" and must_be_a_table(code, relation):
            yield unresolved(relation.name)


def _folded(name: str) -> str:
    """SQLite folds only ASCII."""
    return name.encode(errors="replace").lower().decode()
