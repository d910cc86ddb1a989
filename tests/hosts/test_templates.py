import random
import subprocess

import pytest

from opscli.errors import Invalid
from opscli.hosts.templates import fill, fill_script

PIECES = [*"'\"\\$`;&|<>(){}*?!#~ \n\t-=é", "$(touch hit)", "`touch hit`", ";touch hit;", "{{v}}"]
SURROUNDINGS = [
    "printf %s {{v}}",
    "printf %s '{{v}}'",
    'printf %s "{{v}}"',
    "printf %s ''{{v}}\"\"",
    ': "it\'s"; printf %s {{ v }}',
    ": 'a\"' \\'; printf %s \"{{v}}\"",
    "# don't\nprintf %s {{v}}",
    'x="$(printf %s. \'{{v}}\')"; printf %s "${x%.}"',
    'x="$(printf %s. "{{v}}")"; printf %s "${x%.}"',
]


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize("text", SURROUNDINGS)
def test_a_value_arrives_whole_whatever_quotes_surround_it(shell, text, tmp_path):
    chance = random.Random(text)
    for _ in range(15):
        value = "".join(chance.choices(PIECES, k=chance.randrange(8)))
        script = fill_script(text, {"v": value})
        assert subprocess.check_output([shell, "-c", script], cwd=tmp_path).decode() == value
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "sh -c 'echo {{v}}'",
        "eval echo {{v}}",
        "echo $(({{v}}))",
        "echo `echo {{v}}`",
        "cat <<'END'\n{{v}}\nEND",
        "echo ${unset:-{{v}}}",
    ],
)
def test_text_that_is_read_twice_takes_only_inert_values(text):
    assert subprocess.check_output(["sh", "-c", fill_script(text, {"v": 80})]) == b"80\n"
    with pytest.raises(Invalid, match="could become syntax"):
        fill_script(text, {"v": "a[$(id)]"})


def test_an_unknown_variable_is_named_with_the_nearest():
    with pytest.raises(Invalid, match=r"\{\{prot\}\} in web1") as caught:
        fill("http://x:{{prot}}/", {"port": 1}, "web1")
    assert "port" in caught.value.hint


def test_other_templates_and_escaped_braces_are_left_alone():
    assert fill("{{.State}} {{{{end}} {{on}}", {"on": True}) == "{{.State}} {{end}} true"
