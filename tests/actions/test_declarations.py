import pytest

HEAD = """project = "t"
[env.dev.hosts]
here = { local = true, roles = ["web"] }
[env.prod.hosts]
there = { local = true, roles = ["other"] }
[actions.it]
description = "Try it"
"""
READ = 'effect = "read"\n'
ECHO = READ + 'role = "web"\ncommand = ["echo", "{{n}}", "{{on}}", "{{mode}}", "{{key}}"]\n'
PARAMS = """[actions.it.params]
n = { type = "int", min = 1, max = 9 }
on = { type = "bool", default = false }
mode = { type = "choice", choices = ["-v", "slow"], default = "slow" }
key = { type = "string", pattern = "[a-z]+", default = "k" }
"""
WEB = READ + 'envs = ["dev"]\nparams = { p = { type = "string" } }\n'


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (READ + 'envs = ["dev"]', "exactly one of"),
        (READ + 'command = ["true"]', "needs the role"),
        (READ + 'http = "https://x.invalid/"', "envs = "),
        (WEB + 'http = "http://x.invalid/"', "plain HTTP"),
        (WEB + 'http = "http://127.0.0.1.x.invalid/"', "plain HTTP"),
        (WEB + 'http = "https://{{p}}.invalid/"', "host or port"),
        (WEB + 'http = "https://x.invalid{{p}}"', "host or port"),
        (WEB + 'http = "https://u@x.invalid/"', "credentials"),
        (WEB + 'http = "file:///x"', "needs a URL"),
        (WEB + 'http = "https://x.invalid/{{q}}"', "{{q}} is not among"),
        (WEB + 'http = "https://x.invalid/"\nmethod = "DELETE"', "GET or HEAD"),
        (WEB + 'http = "https://x.invalid/"\nheaders = { X-Api-Key = "abc" }', "secret_headers"),
        (WEB + 'http = "https://x.invalid/"\nsudo = true', "does not go with http"),
        (WEB + 'role = "web"\ncommand = ["{{p}}"]', "choose the program"),
        (WEB + 'role = "web"\ncommand = ["ls", "--{{p}}"]', "name an option"),
        (WEB + "sql = \"SELECT '{{p}}'\"", "is :p"),
        (ECHO + 'params = { n = { type = "int", default = "x" } }', "default is not"),
        (ECHO + 'params = { n = { type = "string", pattern = "(" } }', "regular expression"),
    ],
)
def test_an_unsafe_or_unclear_declaration_is_refused(table, cause, project):
    project.write("opscli.toml", HEAD + table)
    reply = project.call("--write", "policy", "trust", "--yes")
    assert reply.code == 2
    assert cause in reply.error["message"]


def test_values_are_typed_and_defaults_fill_the_rest(project):
    project.configure(HEAD + ECHO + PARAMS)
    run = ("actions", "run", "--env", "dev", "it")
    assert project.call(*run, "n=03").data["hosts"][0]["stdout"] == "3 false slow k\n"
    given = project.call(*run, "n=9", "on=YES", "mode=-v", "key=ab")
    assert given.data["hosts"][0]["stdout"] == "9 true -v ab\n"
    for pairs, cause in {
        "": "needs n",
        "n": "not KEY=VALUE",
        "n=1 n=2": "twice",
        "n=1 mod=slow": "no parameter 'mod'",
        "n=1.0": "whole number",
        "n=1_0": "whole number",
        "n=٣": "whole number",
        "n=0": "at least 1",
        "n=10": "at most 9",
        "n=1 on=maybe": "true or false",
        "n=1 mode=fast": "one of -v, slow",
        "n=1 key=ab;c": "matches",
        "n=1 key=ab\n": "matches",
    }.items():
        reply = project.call(*run, *filter(None, pairs.split(" ")))
        assert (reply.code, cause in reply.error["message"]) == (2, True), reply


def test_an_action_exists_only_in_its_own_environments(project):
    project.configure(HEAD + ECHO + PARAMS)
    (listed,) = project.call("actions", "list", "--env", "dev").data["actions"]
    assert listed["params"] == "n=INT [on=BOOL] [mode=-v|slow] [key=STRING]"
    shown = project.call("actions", "show", "--env", "dev", "it").data
    assert (shown["hosts"], shown["effect"], shown["policy"]) == (["here"], "read", "allow")
    assert shown["usage"].startswith("opscli actions run --env dev it n=INT")
    assert project.call("actions", "list", "--env", "prod").data["actions"] == []
    assert project.call("actions", "run", "--env", "prod", "it", "n=1").code == 2


def test_the_policy_names_an_action(project):
    project.configure(HEAD + ECHO + PARAMS, '[read]\nallow = ["*"]\ndeny = ["actions.run:it"]')
    assert project.call("actions", "run", "--env", "dev", "it", "n=1").code == 3
