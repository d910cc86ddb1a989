import pytest

from opscli.config.parsing import convert, parse_toml
from opscli.safety.policy import Policy
from opscli.safety.project import shipped_policies


def policy(text):
    return convert(parse_toml(text.encode(), "p.toml"), Policy, "p.toml")


@pytest.mark.parametrize(
    ("rules", "verb", "targets", "verdict"),
    [
        ("", "db.query", ["main"], "deny"),
        ('default = "ask"', "db.query", ["main"], "ask"),
        ('default = "deny"\nallow = ["db.*"]', "db.query", ["main"], "allow"),
        ('allow = ["db.query:main"]\ndeny = ["*"]', "db.query", ["main"], "deny"),
        ('allow = ["*"]\napprove = ["*:ma*"]', "db.query", ["main"], "approve"),
        ('allow = ["deploy.run:api"]', "deploy.run", ["api", "worker"], "deny"),
        ('allow = ["deploy.run:api"]', "deploy.run", ["api-2"], "deny"),
        ('allow = ["*"]', "db.admin", ["main"], "approve"),
        ('allow = ["db.query"]\nask = ["db.admin"]', "db.admin", ["main"], "approve"),
        ('ask = ["db.query"]\nallow = ["db.admin"]', "db.admin", ["main"], "ask"),
        ('ask = ["db.query"]', "db.admin", ["main"], "deny"),
    ],
)
def test_the_strictest_match_wins(rules, verb, targets, verdict):
    assert policy(f"[write]\n{rules}").decide_write(verb, targets).verdict == verdict


def test_the_shipped_policies():
    verbs = ("db.query", "db.undo", "db.admin", "deploy.run", "deploy.rollback", "services.restart")
    verdicts = {
        name: [policy(text.decode()).decide_write(verb, ["x"]).verdict for verb in verbs]
        for name, text in shipped_policies().items()
    }
    assert verdicts == {
        "read-only": ["deny"] * 6,
        "default": ["ask"] * 6,
        "production": ["approve"] * 5 + ["ask"],
    }
