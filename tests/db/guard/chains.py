"""Wraps an expression in a random chain of stored objects.

Each link stores the expression so far, and gives one that reaches it. The same link is made in a
second schema around a decoy, so that a guard which takes a name for its namesake goes wrong.
"""

import itertools
from dataclasses import dataclass

_numbers = itertools.count()


@dataclass(frozen=True)
class Link:
    """`{n}` is its name, `{f}` that of a second object, and `{x}` the expression inside."""

    create: str
    use: str
    carries: bool = True  # the value comes through; otherwise it gives 'fine'
    bound: bool = True  # the names inside are resolved when it is made
    subqueries: bool = True  # it may hold one


def function(body, *, use="{n}()", bound=False):
    return Link(f"CREATE FUNCTION {{n}}() RETURNS text {{options}} {body}", use, bound=bound)


def behind(create, use, arguments):
    """An object that runs the function `{f}`, which its use does not name."""
    code = f"CREATE FUNCTION {{f}}({arguments}) RETURNS text IMMUTABLE {{options}}"
    body = "LANGUAGE plpgsql AS $$BEGIN RETURN {x}; END$$"
    return Link(create.replace("{code}", f"{code} {body}"), use, bound=False)


VIEW = Link("CREATE VIEW {n} AS SELECT {x} AS v", "(SELECT v FROM {n})")
VIEWS = [
    VIEW,
    Link("CREATE VIEW {n} AS WITH w AS (SELECT {x} AS v) SELECT * FROM w", "(SELECT v FROM {n})"),
    Link(
        "CREATE VIEW {n} AS SELECT d.v FROM (SELECT 1 AS k) k JOIN (SELECT {x} AS v) d ON true",
        "(SELECT max(q.v) FROM (SELECT 1 AS k) k, {n} q)",
    ),
]
BOUND_BODIES = [
    function("BEGIN ATOMIC SELECT {x}; END", bound=True),
    function("RETURN {x}", bound=True),
]
POSTGRESQL = [
    *VIEWS,
    function("LANGUAGE sql AS $$SELECT {x}$$"),
    function("STABLE LANGUAGE sql AS $$SELECT {x}$$", use="(SELECT v FROM {n}() AS t(v))"),
    function("LANGUAGE plpgsql AS $$BEGIN RETURN {x}; END$$"),
    function("LANGUAGE plpgsql AS $$DECLARE got text := {x}; BEGIN RETURN (got); END$$"),
    function(
        """LANGUAGE plpgsql AS $$DECLARE got text; k int; r record; BEGIN
        SELECT {x}, id FROM public.one INTO got, k;
        FOR r IN SELECT id FROM public.one LOOP RAISE DEBUG '% %', k, r; END LOOP;
        IF (k > 1) THEN RETURN NULL; ELSIF (k = 1) THEN RETURN got; END IF; END$$"""
    ),
    function(
        """LANGUAGE plpgsql AS $$DECLARE c{k} CURSOR (k int) FOR SELECT {x}; got text; BEGIN
        OPEN c{k}(1); FETCH NEXT FROM c{k} INTO got; CLOSE c{k}; RETURN got; END$$"""
    ),
    Link(
        "CREATE FUNCTION {n}(v text DEFAULT {x}) RETURNS text LANGUAGE sql AS 'SELECT v'",
        "{n}()",
        subqueries=False,
    ),
    Link(
        "CREATE DOMAIN {n} AS text CHECK ({x} IS NOT NULL)",
        "('fine'::{n})::text",
        carries=False,
        subqueries=False,
    ),
    Link(
        """CREATE DOMAIN {f} AS text CHECK ({x} IS NOT NULL);
        CREATE TABLE {n} (list {f}[]); INSERT INTO {n} VALUES (NULL);
        CREATE FUNCTION {n}() RETURNS text LANGUAGE plpgsql AS $$BEGIN
        RETURN (SELECT 'fine' FROM {n} WHERE list IS DISTINCT FROM '{{z}}'); END$$""",
        "{n}()",
        carries=False,
        subqueries=False,
    ),
    Link(
        """CREATE TABLE {f} AS SELECT 'fine'::text AS v; ALTER TABLE {f} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY p ON {f} USING ({x} IS NOT NULL);
        CREATE VIEW {n} AS TABLE {f}; ALTER VIEW {n} OWNER TO {role}""",
        "(SELECT v FROM {n})",
        carries=False,
    ),
    behind(
        "{code}; CREATE OPERATOR {s}.{o} (LEFTARG = int, RIGHTARG = int, FUNCTION = {f})",
        "(1 {operator} 2)",
        "int, int",
    ),
    behind(
        "{code}; CREATE AGGREGATE {n}(int) (SFUNC = {f}, STYPE = text)",
        "(SELECT {n}(1))",
        "text, int",
    ),
    behind(
        "CREATE TYPE {n} AS ENUM ('e'); {code}; CREATE CAST ({n} AS text) WITH FUNCTION {f}",
        "('e'::{n}::text)",
        "{n}",
    ),
    behind(
        """CREATE TYPE {f} AS ENUM ('e'); CREATE TABLE {n} AS SELECT 'e'::{f} AS e; {code};
        CREATE OPERATOR public.+ (LEFTARG = {f}, RIGHTARG = {f}, FUNCTION = {f})""",
        "(SELECT e OPERATOR(public.+) e FROM {n})",
        "{f}, {f}",
    ),
]
MYSQL = [
    *VIEWS,
    Link("CREATE SQL SECURITY INVOKER VIEW {n} AS SELECT {x} AS v", VIEW.use),
    function("RETURN {x}"),
    function("DETERMINISTIC NO SQL BEGIN DECLARE got TEXT DEFAULT {x}; RETURN got; END"),
    function(
        """SQL SECURITY INVOKER BEGIN DECLARE got TEXT; DECLARE k INT;
        SELECT {x}, id FROM one INTO got, k; RETURN got; END"""
    ),
    function(
        """BEGIN DECLARE got TEXT; DECLARE c CURSOR FOR SELECT {x};
        OPEN c; FETCH NEXT FROM c INTO got; CLOSE c; RETURN got; END"""
    ),
    function("BEGIN DECLARE got TEXT; SET got = /*!50100 {x} */; RETURN got; END"),
]


class Chains:
    """`schemas` begins with the session's own. `role` owns nothing, and is no superuser."""

    def __init__(self, database, chance, schemas, role=""):
        self.database, self.chance, self.schemas, self.role = database, chance, schemas, role
        self.postgresql = database.engine == "postgresql"
        self.links = VIEWS if database.engine == "sqlite" else MYSQL
        if self.postgresql:
            has_bound_bodies = database.admin.info.server_version >= 140000
            self.links = POSTGRESQL + (BOUND_BODIES if has_bound_bodies else [])

    def around(self, core, decoy, *, carrying=False):
        """A query that reaches `core`, and the statements that it rests on."""
        inner, script = _Stored(core), []
        for _ in range(self.chance.randint(1, 4)):
            link = self.chance.choice([
                each
                for each in self.links
                if (each.carries or not carrying) and (each.subqueries or "SELECT" not in inner.use)
            ])  # fmt: skip
            number = next(_numbers)
            schema, *others = self.chance.sample(self.schemas, len(self.schemas))
            script.append(self._create(link, _Stored(link.use, schema, number), inner))
            if others and (link.subqueries or "SELECT" not in decoy):
                twin = _Stored(link.use, others[0], number)
                script.append(self._create(link, twin, _Stored(decoy)))
            inner = _Stored(link.use, schema, number, others[0] if others else "")
        for statement in script:
            self.database.run(statement)
        return f"SELECT {inner.text(bare=inner.schema == self.schemas[0])} AS v", script

    def _create(self, link, made, inner):
        options, bare = "", False
        if not self.postgresql:
            bare = not link.bound and inner.schema == made.schema
        elif "{options}" in link.create:
            paths = ["''", "pg_catalog", made.schema]
            if inner.schema and not link.bound and self.chance.random() < 0.5:
                bare, paths = True, [inner.schema, f"{inner.schema}, {inner.twin}"]
            if bare or self.chance.random() < 0.7:
                options = f"SET search_path = {self.chance.choice(paths)}"
            options += self.chance.choice(["", " SECURITY DEFINER"])
        return link.create.format(
            **made.names(bare=False), x=inner.text(bare=bare), options=options, role=self.role
        )


@dataclass(frozen=True)
class _Stored:
    use: str
    schema: str = ""
    number: int = 0
    twin: str = ""  # the schema of its decoy

    def names(self, *, bare):
        place = "" if bare or not self.schema else f"{self.schema}."
        symbol = "#" + f"{self.number:b}".replace("0", "@").replace("1", "&")
        return {
            "n": f"{place}o{self.number}",
            "f": f"{place}o{self.number}_f",
            "s": self.schema,
            "k": self.number,
            "o": symbol,
            "operator": symbol if bare else f"OPERATOR({place}{symbol})",
        }

    def text(self, *, bare):
        return self.use.format(**self.names(bare=bare))
