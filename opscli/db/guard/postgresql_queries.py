"""The guard's questions to PostgreSQL's catalog.

What a user or an extension made has an oid of 16384 or more. Languages 12 and 13 are compiled, and
14 is SQL. Type 2281 is `internal`: only the server can call a function that takes or returns it.

Planning costs more than running them. So the first question has no joins, and OFFSET 0 keeps the
planner from trying an EXISTS in a second way.
"""

from collections.abc import Iterable

from opscli.db.guard import tables
from opscli.db.guard.postgresql_builtins import ACTING
from opscli.db.guard.postgresql_scope import Scope


def name_array(names: Iterable[str]) -> str:
    """The server cuts each to the length of a name, as it does in a statement."""
    return _name_list(sorted(set(names)))


def _name_list(names: Iterable[str]) -> str:
    quoted = (name[:64].replace("\\", "\\\\").replace('"', '\\"') for name in names)
    text = ",".join(f'"{name}"' for name in quoted if "\0" not in name)
    return "E'{" + text.replace("\\", "\\\\").replace("'", "''") + "}'::name[]"


def oid_array(oids: Iterable[int]) -> str:
    return "'{" + ",".join(map(str, sorted(set(oids)))) + "}'::oid[]"


def rank(scope: Scope) -> str:
    """Where the schema `n` stands on the search path. NULL if names are not sought in it."""
    if scope.path is None:
        return "pg_catalog.array_position(pg_catalog.current_schemas(true), n.nspname)"
    user = f"({_name_list([scope.user])})[1]" if scope.user else "current_user"
    return f"""(SELECT pg_catalog.array_position(
      pg_catalog.array_replace({_name_list(scope.path)}, '$user', rolname), n.nspname)
    FROM pg_catalog.pg_roles r
    WHERE rolname = {user} AND pg_catalog.has_schema_privilege(r.oid, n.oid, 'USAGE'))"""


def as_json(**parts: str) -> str:
    """One JSON object, which holds the rows of each query."""
    lists = (f"ARRAY(SELECT r FROM ({query}) r) AS {name}" for name, query in parts.items())
    return f"SELECT pg_catalog.to_json(answer) FROM (SELECT {', '.join(lists)}) answer"


def bound(tree: str) -> str:
    """The fields of a stored expression that hold oids."""
    oids = "(?:[0-9]+|[(]o[ 0-9]*[)])"
    fields = "relid|funcid|aggfnoid|winfnoid|tsmhandler|opnos?|eqop|sortop|[a-z_]*typ(?:es?|e?id)"
    return f"""ARRAY(SELECT DISTINCT field[1]
    FROM pg_catalog.regexp_matches({tree}::text, ':(?:{fields}) {oids}', 'g') field)::text"""


def _extension_of(catalog: str, oid: str) -> str:
    return f"""SELECT refobjid FROM pg_catalog.pg_depend WHERE deptype = 'e'
    AND classid = 'pg_catalog.{catalog}'::pg_catalog.regclass AND objid = {oid} OFFSET 0"""


def _schema(oid: str) -> str:
    """As a join with pg_namespace gives it."""
    name = f"(pg_catalog.parse_ident({oid}::pg_catalog.regnamespace::text))[1]::name"
    return f"LATERAL (SELECT {oid} AS oid, {name} AS nspname) n"


# Whether the function `code`, behind an operator, a cast or a type, has to be looked at. An
# extension's own mostly pass by their label, as does PostGIS's cast of a topology to a geometry.
_DOUBTFUL = f"""(SELECT CASE WHEN f.oid < 16384
    THEN provolatile = 'v' OR proname = ANY ('{{{{{",".join(sorted(ACTING))}}}}}'::name[])
    ELSE NOT (provolatile = 'i' OR proname = 'geometry' OR prolang IN (12, 13)
        AND (provolatile = 's' OR 2281 = ANY (proargtypes::oid[] || prorettype)))
      OR NOT EXISTS ({_extension_of("pg_proc", "f.oid")}) END
  FROM pg_catalog.pg_proc f WHERE f.oid = code)"""
_PARTS = """SELECT ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
  aggmfinalfn]::oid[] FROM pg_catalog.pg_aggregate WHERE aggfnoid = p.oid"""
_HOME_MADE_FAMILIES = f"""FROM pg_catalog.pg_opfamily family
WHERE oid >= 16384 AND NOT EXISTS ({_extension_of("pg_opfamily", "family.oid")})"""
# The planner runs an IMMUTABLE function that has constant arguments, and unfolds one in SQL.
_RUN_BY_THE_PLANNER = """SELECT call[1]::oid FROM pg_catalog.regexp_matches(pg_catalog.concat(
      ARRAY(SELECT (indexprs, indpred) FROM pg_catalog.pg_index WHERE indrelid = c.oid),
      ARRAY(SELECT conbin::text FROM pg_catalog.pg_constraint WHERE conrelid = c.oid),
      ARRAY(SELECT {statistics}::text FROM pg_catalog.pg_statistic_ext WHERE stxrelid = c.oid),
      %s),
    'funcid ([0-9]{{5,}}) [^{{}}]*:args ((?:[(](?:[{{]RELABELTYPE :arg )?[{{]VAR)?)', 'g') call
  WHERE (SELECT provolatile = 'i' AND prolang <> 13 AND (prolang = 14 OR call[2] = '')
    FROM pg_catalog.pg_proc WHERE oid = call[1]::oid)"""
_PARTITION_KEY = "(SELECT partexprs FROM pg_catalog.pg_partitioned_table WHERE partrelid = c.oid)"

# The first question is asked of nearly every statement. It must be cheap to plan, and must be the
# only one for a read of plain tables.
_PLACE = """CASE WHEN n.oid = pg_catalog.pg_my_temp_schema() THEN 'pg_temp' ELSE nspname END
  AS schema, {rank} AS rank"""
RELATIONS = f"""SELECT c.oid, relname AS name, {_PLACE}, relkind AS kind, reltype AS row_type,
  {tables.POSTGRESQL},
  ARRAY(SELECT atttypid || ' ' || (SELECT typcategory::text FROM pg_catalog.pg_type
      WHERE oid = atttypid)
    FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384) AS column_types,
  c.oid >= 16384 AND (relrowsecurity OR relhassubclass OR relkind = 'f' OR EXISTS (
    {_RUN_BY_THE_PLANNER % "NULL"} OFFSET 0)) AS has_more
FROM pg_catalog.pg_class c, {_schema("relnamespace")} WHERE {{which}}"""
# The listed types are anyelement, anynonarray and their anycompatible twins.
FUNCTIONS = f"""SELECT p.oid, proname AS name, {_PLACE}, provolatile AS volatility,
  pg_catalog.concat(proargtypes, proargnames, ' ', pronargdefaults, ' ', provariadic) AS signature,
  pronargs - pronargdefaults AS fewest,
  CASE WHEN provariadic = 0 THEN pronargs ELSE 100 END AS most, prokind = 'f' AS plain,
  coalesce(proallargtypes, proargtypes::oid[]) || prorettype AS types,
  proargtypes::oid[] && '{{{{2283,2776,5077,5079}}}}'
    AND (pronargs > 1 OR prorettype IN (2277, 5078)) AS makes_values,
  p.oid >= 16384 AND prokind = 'a' AND EXISTS ({_extension_of("pg_proc", "p.oid")}) AND NOT EXISTS (
    SELECT FROM pg_catalog.unnest(({_PARTS})) code WHERE {_DOUBTFUL}) AS settled
FROM pg_catalog.pg_proc p, {_schema("pronamespace")} WHERE {{which}}"""
TYPES = f"""SELECT t.oid, typname AS name, {_PLACE}
FROM pg_catalog.pg_type t, {_schema("typnamespace")} WHERE typname = ANY ({{names}})"""
KEYWORDS = "SELECT word AS name FROM pg_catalog.pg_get_keywords() WHERE word::name = ANY ({names})"
# Of the operators `o` with one name and operand types, a bare name means the first on the path.
SOUGHT_OPERATORS = """EXISTS (
  SELECT FROM pg_catalog.pg_namespace n WHERE n.oid = o.oprnamespace
  AND o.oprname = ANY ({qualified}) AND (nspname = ANY ({schemas}) OR 'pg_temp' = ANY ({schemas}))
  UNION ALL SELECT FROM (
    SELECT same.oid, {rank} AS rank
    FROM pg_catalog.pg_operator same JOIN pg_catalog.pg_namespace n ON n.oid = same.oprnamespace
    WHERE same.oprname = o.oprname AND same.oprleft = o.oprleft AND same.oprright = o.oprright
    AND n.oid <> pg_catalog.pg_my_temp_schema() ORDER BY rank LIMIT 1
  ) first WHERE first.oid = o.oid AND rank IS NOT NULL AND o.oprname = ANY ({names}))"""
_CAST_MAY_RUN = "(castcontext <> 'e' OR {casts} OR {json} AND casttarget IN (114, 3802))"
_CHECKS = "FROM pg_catalog.pg_constraint WHERE contypid >= 16384"
# Code that can run without being named, and what it needs: nothing, a type, or a new value.
UNNAMED = f"""SELECT needs, result FROM (
  SELECT CASE WHEN castsource < 16384 THEN '' ELSE 'type' END, castfunc, 0::oid
  FROM pg_catalog.pg_cast WHERE oid >= 16384 AND {_CAST_MAY_RUN}
  UNION ALL SELECT '', oprcode::oid, oprresult FROM pg_catalog.pg_operator o
  WHERE oid >= 16384 AND {{candidates}}
  UNION ALL SELECT 'type', rngsubdiff::oid, 0 FROM pg_catalog.pg_range WHERE rngtypid >= 16384
  UNION ALL SELECT 'value',
    (pg_catalog.regexp_matches(conbin::text, 'funcid ([0-9]+)', 'g'))[1]::oid, 0
  {_CHECKS} OFFSET 0
) unnamed(needs, code, result) WHERE {_DOUBTFUL}
UNION ALL SELECT 'class', 0 {_HOME_MADE_FAMILIES}"""

_CLASS_CODE = """SELECT amproc::oid FROM pg_catalog.pg_amproc WHERE amprocfamily = opcfamily
  UNION SELECT oprcode::oid FROM pg_catalog.pg_amop JOIN pg_catalog.pg_operator o ON o.oid = amopopr
  WHERE amopfamily = opcfamily"""
# Whether an operator can be chosen though no type of its own is in play. A value can stand for a
# domain over its type, and a row (2249) for any composite; but where the server has an operator of
# this name for that value, it takes its own.
_OPEN_TO_ANY_VALUE = """oprleft < 16384 AND oprright < 16384 OR oprleft = 0
  OR oprname <> ALL ('{{=,<>,<,>,<=,>=,+,-,*,/,||}}'::name[])
  OR EXISTS (SELECT FROM pg_catalog.pg_cast WHERE castsource < 16384 AND castcontext = 'i'
    AND casttarget >= 16384 AND casttarget IN (oprleft, oprright))
  OR (SELECT pg_catalog.count(DISTINCT base) > 1 OR pg_catalog.bool_or(NOT EXISTS (
      SELECT FROM pg_catalog.pg_operator own WHERE own.oid < 16384
      AND own.oprname = o.oprname AND own.oprleft = base AND own.oprright = base))
    FROM (SELECT CASE WHEN oid < 16384 THEN oid WHEN typtype = 'd' THEN typbasetype
        WHEN typtype = 'c' AND {rows} THEN 2249 END
      FROM pg_catalog.pg_type WHERE oid IN (oprleft, oprright)) operands(base)
    WHERE base IS NOT NULL)"""
# The types in play are those given, their parts, and what casts and operators make of them. Values
# are checked against a domain only where they are made, which reading a table does not do.
BEHIND_TYPES = f"""WITH RECURSIVE named AS (
  SELECT oid, ARRAY[oprleft, oprright] AS operands, oprresult,
    {{bound}} OR {_OPEN_TO_ANY_VALUE} AS open
  FROM pg_catalog.pg_operator o WHERE oid >= 16384 AND {{candidates}} AND {{sought}}
), types(type, made) AS (
  SELECT pg_catalog.unnest({{made}}), true UNION SELECT pg_catalog.unnest({{held}}), false
  UNION SELECT pg_catalog.unnest(operands || oprresult), true FROM named WHERE open
  UNION SELECT part, made OR operand FROM types JOIN pg_catalog.pg_type t ON t.oid = type, LATERAL (
    SELECT typarray, false
    UNION ALL SELECT refobjid, false FROM pg_catalog.pg_depend
    WHERE classid = t.tableoid AND objid = type AND refclassid = t.tableoid
    UNION ALL SELECT atttypid, false FROM pg_catalog.pg_attribute WHERE attrelid = typrelid
    UNION ALL SELECT casttarget, false FROM pg_catalog.pg_cast
    WHERE castsource = type AND castcontext = 'i'
    UNION ALL SELECT pg_catalog.unnest(operands || oprresult), true FROM named
    WHERE type = ANY (operands)
  ) parts(part, operand) WHERE type >= 16384 AND part >= 16384
), known AS (SELECT ARRAY(SELECT type FROM types WHERE type >= 16384) AS types
), operators(oid, name) AS (
  SELECT o.oid, oprname FROM named JOIN pg_catalog.pg_operator o USING (oid), known
  WHERE open OR operands && types
  UNION SELECT twin, name FROM operators JOIN pg_catalog.pg_operator USING (oid),
    pg_catalog.unnest(ARRAY[oprcom, oprnegate]) twin
)
SELECT 'the domain ' || contypid::pg_catalog.regtype::text, 0::oid,
  pg_catalog.pg_get_expr(conbin, 0), {bound("conbin")}
{_CHECKS} AND contypid IN (SELECT type FROM types WHERE made) AND conbin IS NOT NULL
UNION ALL SELECT route, code, '', '' FROM (
  SELECT 'a cast', castfunc FROM pg_catalog.pg_cast, known
  WHERE oid >= 16384 AND {_CAST_MAY_RUN} AND (castsource < 16384 OR castsource = ANY (types))
    AND (casttarget < 16384 OR casttarget = ANY (types))
  UNION SELECT 'the operator ' || name::text, oprcode::oid
  FROM operators JOIN pg_catalog.pg_operator USING (oid)
  UNION SELECT 'a range type', rngsubdiff::oid FROM pg_catalog.pg_range, known
  WHERE rngtypid = ANY (types)
  UNION SELECT 'the operator class ' || opcname::text, code
  FROM known, pg_catalog.pg_opclass c, LATERAL ({_CLASS_CODE}) class(code)
  WHERE opcfamily = ANY (ARRAY(SELECT oid {_HOME_MADE_FAMILIES}))
  AND (opcdefault AND (opcintype < 16384 OR opcintype = ANY (types))
    OR c.oid IN (SELECT rngsubopc FROM pg_catalog.pg_range WHERE rngtypid = ANY (types)))
  OFFSET 0
) unnamed(route, code) WHERE {_DOUBTFUL}"""

FUNCTION_DETAILS = f"""SELECT p.oid, proname AS name, nspname AS schema, lanname AS language,
  provolatile AS volatility, prokind AS kind, coalesce(probin, '') AS library, {{body}},
  coalesce(proconfig, '{{{{}}}}') AS settings,
  pg_catalog.current_setting('search_path') AS session_path,
  CASE WHEN prosecdef THEN pg_catalog.pg_get_userbyid(proowner) END AS definer,
  pg_catalog.pg_get_expr(proargdefaults, 0) AS defaults, {bound("proargdefaults")} AS in_defaults,
  (SELECT extname FROM pg_catalog.pg_extension
    WHERE oid IN ({_extension_of("pg_proc", "p.oid")})) AS extension,
  coalesce(proallargtypes, proargtypes::oid[]) || prorettype AS types,
  EXISTS (SELECT FROM pg_catalog.pg_type WHERE oid = ANY (proargtypes) AND typtype = 'p')
    AS polymorphic,
  ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attnum > 0 AND NOT attisdropped
    AND attrelid = (SELECT typrelid FROM pg_catalog.pg_type WHERE oid = prorettype) ORDER BY attnum)
    AS row_columns,
  coalesce(proargnames, '{{{{}}}}') AS parameters, coalesce(proargmodes, '{{{{}}}}') AS modes,
  CASE
    WHEN prokind = 'a' THEN ({_PARTS})
    WHEN lanname = 'internal' AND p.oid >= 16384 THEN ARRAY(
      SELECT oid FROM pg_catalog.pg_proc WHERE oid < 16384 AND prosrc = p.prosrc)
    ELSE '{{{{}}}}'
  END AS stands_for
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace WHERE p.oid = ANY ({{functions}})"""
BODY_BEFORE_14 = "prosrc AS body, NULL AS in_body"
BODY = f"""coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc) AS body,
  CASE WHEN prosqlbody IS NOT NULL THEN {bound("prosqlbody")} END AS in_body"""

VIEW = f"""SELECT pg_catalog.pg_get_viewdef(ev_class), {bound("ev_action")}
FROM pg_catalog.pg_rewrite WHERE ev_class = {{oid}} AND ev_type = '1'"""
# The planner expects few elements in an array. It would expect so many children that it compiles
# the query first, which takes far longer than running it.
BEHIND_TABLE = f"""WITH RECURSIVE tree(oid) AS (
  SELECT {{oid}}::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, tree WHERE inhparent = oid
), c(oid) AS (SELECT pg_catalog.unnest(ARRAY(TABLE tree)))
SELECT 'foreign', relname::text, '', '' FROM pg_catalog.pg_class
WHERE oid = ANY (ARRAY(TABLE c)) AND relkind = 'f'
UNION SELECT 'policy', polname::text, pg_catalog.pg_get_expr(polqual, polrelid), {bound("polqual")}
FROM pg_catalog.pg_policy WHERE polrelid = {{oid}} AND polqual IS NOT NULL AND polcmd IN ('r', '*')
UNION SELECT 'function', code::text, '', '' FROM c,
  LATERAL ({_RUN_BY_THE_PLANNER % _PARTITION_KEY}) planned(code)
UNION SELECT 'function', code::text, '', ''
FROM pg_catalog.pg_opclass k, LATERAL ({_CLASS_CODE}) class(code)
WHERE k.oid >= 16384 AND k.oid = ANY (ARRAY(
  SELECT pg_catalog.unnest(indclass) FROM pg_catalog.pg_index WHERE indrelid = ANY (ARRAY(TABLE c))
  UNION SELECT pg_catalog.unnest(partclass) FROM pg_catalog.pg_partitioned_table
  WHERE partrelid = ANY (ARRAY(TABLE c)))) AND {_DOUBTFUL}"""


def statistics(version: int) -> str:
    """Extended statistics can have expressions since PostgreSQL 14."""
    return "stxexprs" if version >= 140000 else "NULL"
