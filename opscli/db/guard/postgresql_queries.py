"""The guard's questions to PostgreSQL's catalog. What a user made has an oid of 16384 or more."""

from collections.abc import Iterable

# The first question is asked of nearly every statement, so it is kept cheap to plan.
RELATIONS = """SELECT 'relation', oid, relname::text, relnamespace::pg_catalog.regnamespace::text,
  pg_catalog.pg_table_is_visible(oid)::text, relkind::text,
  (relrowsecurity OR relhassubclass)::text
FROM pg_catalog.pg_class WHERE relname = ANY ({names})"""
FUNCTIONS = """SELECT 'function', oid, proname::text, pronamespace::pg_catalog.regnamespace::text,
  pg_catalog.pg_function_is_visible(oid)::text, provolatile::text,
  (pronargs > 0 AND pronargs - pronargdefaults < 2)::text
FROM pg_catalog.pg_proc WHERE proname = ANY ({names})"""
# Whether code can run that the statement does not name: behind a type, a cast or an operator.
# Language 13 is C.
UNNAMED = """SELECT 'unnamed', oid, '', '', '', '', '' FROM pg_catalog.pg_type
WHERE typname = ANY ({words}) AND oid >= 16384 AND typtype <> 'e'
UNION ALL SELECT 'unnamed', oid, '', '', '', '', '' FROM pg_catalog.pg_proc
WHERE (prolang <> 13 OR provolatile = 'v') AND oid = ANY (ARRAY(
  SELECT castfunc FROM pg_catalog.pg_cast WHERE oid >= 16384 AND (castcontext <> 'e' OR {casts})
  UNION ALL
  SELECT oprcode::oid FROM pg_catalog.pg_operator WHERE oid >= 16384 AND oprname = ANY ({operators})
))"""

# The types in play are those named, those of the functions and tables, and their parts. Values
# are checked against a domain only where they are made, which reading a table does not do.
BEHIND_TYPES = """WITH RECURSIVE seeds(type, made) AS (
  SELECT oid, true FROM pg_catalog.pg_type WHERE typname = ANY ({words})
  UNION SELECT pg_catalog.unnest(coalesce(proallargtypes, proargtypes::oid[]) || prorettype), true
  FROM pg_catalog.pg_proc WHERE oid = ANY ({functions})
  UNION SELECT reltype, false FROM pg_catalog.pg_class WHERE oid = ANY ({relations})
), types(type, made) AS (
  SELECT * FROM seeds
  UNION SELECT part, made FROM types JOIN pg_catalog.pg_type t ON t.oid = type,
  pg_catalog.unnest(ARRAY[typelem, typbasetype] || ARRAY(
    SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid AND attnum > 0)) part
  WHERE type >= 16384
), known AS (SELECT ARRAY(SELECT type FROM types) AS types)
SELECT 'the domain ' || contypid::pg_catalog.regtype::text, 0::oid,
  pg_catalog.pg_get_expr(conbin, 0)
FROM pg_catalog.pg_constraint
WHERE contypid >= 16384 AND contypid IN (SELECT type FROM types WHERE made) AND conbin IS NOT NULL
UNION ALL SELECT 'a cast', castfunc, '' FROM pg_catalog.pg_cast, known
WHERE oid >= 16384 AND castfunc <> 0 AND (castcontext <> 'e' OR {casts})
  AND (castsource < 16384 OR castsource = ANY (types) OR casttarget = ANY (types))
  AND (casttarget < 16384 OR casttarget = ANY (types) OR castcontext = 'i' AND castsource >= 16384)
UNION ALL SELECT 'the operator ' || oprname, oprcode::oid, '' FROM pg_catalog.pg_operator, known
WHERE oid >= 16384 AND oprname = ANY ({operators}) AND (
  oprleft < 16384 OR oprleft = ANY (types) OR oprright = ANY (types)
  OR oprname <> ALL ('{{=,<>,<,>,<=,>=,+,-,*,/,||}}'::name[]))
UNION ALL SELECT 'an operator class', amproc::oid, '' FROM pg_catalog.pg_amproc, known
WHERE oid >= 16384 AND amproclefttype >= 16384 AND amproclefttype = ANY (types)"""

FUNCTION_DETAILS = """SELECT p.oid, proname::text, nspname::text, lanname::text, provolatile::text,
  prokind::text, {body}, coalesce(probin, ''), pg_catalog.array_to_string(proconfig, E'\\n'),
  coalesce(pg_catalog.pg_get_expr(proargdefaults, 0), ''),
  EXISTS (SELECT FROM pg_catalog.pg_depend WHERE objid = p.oid AND deptype = 'e'
    AND classid = 'pg_catalog.pg_proc'::pg_catalog.regclass)::text,
  pg_catalog.array_to_string(CASE
    WHEN prokind = 'a' THEN (
      SELECT ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
        aggmfinalfn]::oid[] FROM pg_catalog.pg_aggregate WHERE aggfnoid = p.oid)
    WHEN lanname = 'internal' AND p.oid >= 16384 THEN ARRAY(
      SELECT oid FROM pg_catalog.pg_proc WHERE oid < 16384 AND prosrc = p.prosrc)
  END, ' ')
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace WHERE p.oid = ANY ({functions})"""
BODY_SINCE_14 = "coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc)"

VIEW = "SELECT pg_catalog.pg_get_viewdef({oid}::oid)"
BEHIND_TABLE = """WITH RECURSIVE family(oid) AS (
  SELECT {oid}::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, family WHERE inhparent = oid)
SELECT 'foreign', relname::text, '' FROM pg_catalog.pg_class JOIN family USING (oid)
WHERE relkind = 'f'
UNION ALL SELECT 'policy', polname::text, pg_catalog.pg_get_expr(polqual, polrelid)
FROM pg_catalog.pg_policy WHERE polrelid = {oid} AND polqual IS NOT NULL AND polcmd IN ('r', '*')"""


def name_array(names: Iterable[str]) -> str:
    """The server cuts each to the length of a name, as it does in a statement."""
    quoted = (name[:64].replace("\\", "\\\\").replace('"', '\\"') for name in sorted(set(names)))
    text = ",".join(f'"{name}"' for name in quoted if "\0" not in name)
    return "E'{" + text.replace("\\", "\\\\").replace("'", "''") + "}'::name[]"


def oid_array(oids: Iterable[int]) -> str:
    return "'{" + ",".join(map(str, sorted(set(oids)))) + "}'::oid[]"
