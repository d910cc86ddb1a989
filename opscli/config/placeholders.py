"""The syntax of `{{name}}`. `opscli.hosts.templates` fills them."""

import re

# `{{{{` is a literal `{{`. Other templates' syntax, such as Docker's `{{.State}}`, is left alone.
PLACEHOLDER = re.compile(r"\{\{\{\{|\{\{ *([A-Za-z_][A-Za-z0-9_-]*) *\}\}")


def placeholders(text: str) -> list[str]:
    return [name for name in PLACEHOLDER.findall(text) if name]
