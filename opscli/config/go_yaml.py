"""YAML as kubectl reads it."""

import re
from typing import Any, ClassVar

from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import Resolver

_TAG = "tag:yaml.org,2002:"
_TEXT_IN_GO = (f"{_TAG}timestamp", f"{_TAG}value")


class _Loader(Composer, CParser, SafeConstructor, Resolver):
    """Go's parser is a port of libyaml, which takes tabs where Python's own does not.

    The composer is Python's, since deep nesting would overflow the stack of the one in C.
    """

    bool_values: ClassVar = SafeConstructor.bool_values | {"y": True, "n": False}

    def __init__(self, content: bytes) -> None:
        CParser.__init__(self, content)
        for part in (Composer, SafeConstructor, Resolver):
            part.__init__(self)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if tag in _TEXT_IN_GO or (tag in (f"{_TAG}int", f"{_TAG}float") and ":" in value):
            return f"{_TAG}str"
        return tag


_Loader.add_implicit_resolver(f"{_TAG}bool", re.compile("[yYnN]$"), "yYnN")


def first_document(content: bytes) -> Any:
    """Raises YAMLError, ValueError or RecursionError."""
    loader = _Loader(content)
    return loader.get_data() if loader.check_data() else None  # type: ignore[no-untyped-call]
