"""Follows credentials through statements that store values. No mask reaches a copy."""

from collections.abc import Sequence
from itertools import pairwise

from opscli.db.hidden.fields import UNKNOWN, Field, Fields, is_exact, renamed, secret_of, united
from opscli.db.hidden.flow import QueryFlow
from opscli.db.hidden.scope import Rows, Scope
from opscli.safety.credentials import is_credential
from opscli.safety.hiding import fold

_STARTS = ("SELECT", "WITH", "VALUES", "TABLE")


class Flow(QueryFlow):
    copied = ""  # a credential that is stored where it would not be hidden

    def statement(self) -> Fields:
        code = self.code
        whole, scope, verb = range(len(code)), Scope(code.dialect.engine), code.key(0)
        if verb == "COPY":
            self._copy(scope)
        elif verb in ("ALTER", "RENAME"):
            self._alter()
        elif verb == "CREATE":
            self._create(scope)
        elif verb in ("SET", "DO", "CALL") and code.key(1) != "STATEMENT":
            self.copied = self.secret_in(whole[1:], scope)
        elif verb in (*_STARTS, "(", "EXPLAIN", "DESCRIBE", "DESC", "ANALYZE", "SET") or (
            0 in self.changes
        ):
            start = self._start(whole)
            fields = self.query(whole[start:], scope)
            if code.key(start) in ("SELECT", "WITH") and not self.changes and "INTO" in code.keys:
                self._keep(fields, in_a_table=not code.dialect.mysql_family)
            return fields
        return (UNKNOWN,)

    def view(self) -> Fields:
        code, scope = self.code, Scope(self.code.dialect.engine)
        whole = range(len(code))
        if code.key(0) != "CREATE":
            return self.query(whole, scope)
        start = self.find(whole, "AS")
        names = self.names_in(code.partner[start - 1]) if code.key(start - 1) == ")" else []
        return renamed(self.query(whole[start + 1 :], scope), names)

    def program(self, columns: Sequence[str]) -> Fields:
        """A function's result. Only a query that it returns as it is says which column is which."""
        fields = self._returns()
        if is_exact(fields) and len(fields) == len(columns) > 1:
            named = zip(columns, fields, strict=True)
            return tuple(Field(fold(name), each.secret) for name, each in named)
        return tuple(Field("*" if each.name == "*" else "", each.secret) for each in fields)

    def _returns(self) -> Fields:
        code = self.code
        scope = Scope(code.dialect.engine)
        pieces = self.items(range(len(code)), frozenset(";"))
        if len(pieces) == 1 and code.key(0) in _STARTS:
            return self.query(pieces[0], scope)
        rows: Fields = ()
        kept: list[Field] = []  # in variables, any of which it may return
        for piece in pieces:
            for part in self.items(piece, frozenset(["LOOP"])):
                start = self.find(part, "WITH", "SELECT", "TABLE", "PERFORM")
                start = min([start, *self.changes.intersection(self.marks(part))])
                # PL/pgSQL reads an expression as a query without its SELECT.
                kept += self.select(range(part.start, start), scope.inner())
                fields = self.query(range(start, part.stop), scope)
                if (code.key(start - 2), code.key(start - 1)) == ("RETURN", "QUERY"):
                    rows = united(rows, fields)
                else:
                    kept += fields
        return rows if rows and not secret_of(kept) else (Field("*", secret_of(kept)),)

    def _start(self, span: range) -> int:
        """Where a query or a change begins, past the words and lists that lead into it."""
        code, at = self.code, span.start
        while at < span.stop:
            inner = at
            while code.key(inner) == "(":
                inner += 1
            if code.key(inner) in (*_STARTS, "VALUE") or inner in self.changes:
                break
            at = code.after(at)
        return min(at, span.stop)

    def change(self, span: range, outer: Scope) -> Fields:
        code, scope = self.code, outer.inner()
        verb, end = code.keys[span.start], self.find(span, "RETURNING")
        body = range(span.start + 1 + 2 * (code.key(span.start + 1) == "OR"), end)
        if verb in ("INSERT", "REPLACE"):
            self._insert(body, scope)
        elif verb == "MERGE":
            self._merge(body, scope)
        else:
            conditions = self.find(body, "WHERE", "ORDER", "LIMIT")
            body = range(body.start, conditions)
            assigns = self.find(body, "SET") if verb == "UPDATE" else body.start
            sources = self.find(range(assigns, conditions), "FROM")
            self.tables(range(body.start, assigns), scope)
            self._tables_and_using(range(sources + 1, conditions), scope)
            if verb == "UPDATE":
                self._assign(range(assigns + 1, sources), scope)
            self.condition(range(conditions, end), scope)
        return self._returned(range(end + 1, span.stop), scope)

    def _tables_and_using(self, span: range, scope: Scope) -> None:
        using = self.find(span, "USING", "JOIN")
        using = using if self.code.key(using) == "USING" else span.stop
        self.tables(range(span.start, using), scope)
        self.tables(range(using + 1, span.stop), scope)

    def _returned(self, span: range, scope: Scope) -> Fields:
        code, versions = self.code, {"old", "new"}
        if code.key(span.start) == "WITH":
            listed = self.items(code.span(span.start + 1))
            versions |= {self.name(each[-1]) for each in listed}
            span = range(code.after(span.start + 1), span.stop)
        scope.reordered |= len(scope.tables) > 1
        if scope.tables:
            scope.tables.append(Rows(frozenset(versions), scope.tables[0].fields, starred=False))
        return self.selected(span, scope)

    def _insert(self, span: range, scope: Scope) -> None:
        code = self.code
        target = next((each for each in code.relations if each.first in span), None)
        if target is None:
            self.copied = self.secret_in(span, scope)
            return
        rest = range(target.last + 1, span.stop)
        conflicts = (
            at
            for at in self.marks(rest)
            if code.keys[at] == "ON" and code.key(at + 1) in ("CONFLICT", "DUPLICATE")
        )
        end = next(conflicts, rest.stop)
        aliases = {self.name(target.last)}
        if code.key(rest.start) == "AS" and code.may_be_name(rest.start + 1):
            aliases.add(self.name(rest.start + 1))
        columns = self.stored(target)
        scope.tables.append(Rows(frozenset(aliases), columns))
        self._fill(range(rest.start, end), columns, scope)
        self._assign(range(self.find(range(end, rest.stop), "UPDATE") + 1, rest.stop), scope)

    def _fill(self, span: range, columns: Fields, scope: Scope) -> None:
        """`[(columns)] query`, or MySQL's `SET …`."""
        code, start = self.code, self._start(span)
        if (assigns := self.find(span, "SET")) < start:
            self._assign(range(assigns, span.stop), scope)
            return
        lists = [at for at in self.marks(range(span.start, start)) if code.keys[at] == "("]
        names = [each.name for each in columns if each.starred]
        if lists and code.key(lists[-1] - 1) != "PARTITION":
            names = self.names_in(lists[-1])
        hidden = {each.name for each in columns if each.secret}
        sees_target = code.key(start) in ("VALUES", "VALUE")
        fields = self.query(range(start, span.stop), scope if sees_target else scope.outer or scope)
        kept = renamed(fields, names) if is_exact(fields) else (Field("", secret_of(fields)),)
        self.copied = self.copied or secret_of(it for it in kept if it.name not in hidden)

    def _assign(self, span: range, scope: Scope) -> None:
        code = self.code
        end = self.find(span, "WHERE")
        for item in self.items(range(span.start + (code.key(span.start) == "SET"), end)):
            equals = self.find(item, "=", ":=")
            if secret := self.secret_in(range(equals + 1, item.stop), scope):
                targets = [range(item.start, equals)]
                if code.keys[item.start] == "(":
                    targets = self.items(code.span(item.start))
                # With FROM, an unqualified target is the first table's.
                own = scope if code.dialect.mysql_family else Scope("", None, scope.tables[:1])
                if not all(self.secret_in(target, own) for target in targets):
                    self.copied = secret
        self.condition(range(end, span.stop), scope)

    def _merge(self, span: range, scope: Scope) -> None:
        code = self.code
        branches = [
            at
            for at in self.marks(span)
            if code.keys[at] == "WHEN" and "MATCHED" in code.keys[at + 1 : at + 3]
        ]
        self._tables_and_using(range(span.start + 1, min([*branches, span.stop])), scope)
        for start, stop in pairwise([*branches, span.stop]):
            action = self.find(range(start, stop), "UPDATE", "INSERT")
            self.condition(range(start + 2, action), scope)
            if code.key(action) == "UPDATE":
                self._assign(range(action + 1, stop), scope)
            elif code.key(action) == "INSERT" and scope.tables:
                self._fill(range(action + 1, stop), scope.tables[0].fields, scope)

    def _keep(self, fields: Fields, *, in_a_table: bool) -> None:
        """A new table's column is hidden if its name says so."""
        bare = (it for it in fields if not (in_a_table and is_credential(it.name)))
        self.copied = self.copied or secret_of(bare)

    def _create(self, scope: Scope) -> None:
        code = self.code
        if "TABLE" in code.keys[:4]:
            span = range(code.keys.index("TABLE") + 1, len(code))
            start = self.find(span, "AS") + 1
            start = self._start(span if start > span.stop else range(start, span.stop))
            lists = [at for at in self.marks(range(span.start, start)) if code.keys[at] == "("]
            names = self.names_in(lists[0]) if lists and scope.engine == "postgresql" else []
            self._keep(renamed(self.query(range(start, span.stop), scope), names), in_a_table=True)

    def _copy(self, scope: Scope) -> None:
        code = self.code
        if code.key(1) == "(":
            self._keep(self.query(code.span(1), scope), in_a_table=False)
        elif code.relations and self.find(range(len(code)), "TO") < len(code):
            table = code.relations[0]
            listed = self.names_in(table.last + 1) if code.key(table.last + 1) == "(" else None
            fields = (it for it in self.stored(table) if listed is None or it.name in listed)
            self._keep(tuple(fields), in_a_table=False)

    def _alter(self) -> None:
        """A new name, or a conversion, must leave a credential hidden."""
        code = self.code
        if not code.relations:
            return
        table = code.relations[0]
        scope = Scope(code.dialect.engine, None, [Rows(frozenset(), self.stored(table))])
        for action in self.items(range(table.last + 1, len(code))):
            verb, last = code.keys[action.start], action[-1]
            subject = action.start + 1 + (code.key(action.start + 1) == "COLUMN")
            if verb == "ALTER" and not self.secret_in(range(subject, subject + 1), scope):
                conversion = range(self.find(action, "USING"), action.stop)
                self.copied = self.copied or self.secret_in(conversion, scope)
            elif verb == "CHANGE" or (verb == "RENAME" and last == subject + 2):
                new = subject + 1 if verb == "CHANGE" else last
                if code.may_be_name(new) and not is_credential(code.name(new), table.name):
                    self.copied = self.copied or self.secret_in(range(subject, subject + 1), scope)
            elif verb in ("RENAME", "TO") and code.may_be_name(last):
                self.copied = self.copied or secret_of(
                    each
                    for each in scope.star()
                    if is_credential(each.name, table.name)
                    and not is_credential(each.name, code.name(last))
                )
