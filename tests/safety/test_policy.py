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


def test_a_policy_can_extend_a_shipped_one_key_by_key(shop):
    shop.write("policies/production.toml", 'extends = "production"\n[read]\nhide = ["orders.note"]')
    (change,) = shop.trust().data["rights"]
    assert change == {"env": "prod", "what": "read.hide", "before": [], "after": ["orders.note"]}
    read = shop.call("db", "query", "--env", "prod", "SELECT * FROM orders WHERE id = 1")
    assert read.data["rows"] == [[1, 0, "***"]]
    for verb in ("db.query", "services.stop"):
        assert shop.call("can", verb, "--env", "prod").data["write"] == "approve"

    shop.write("policies/production.toml", 'extends = "prodution"')
    assert "production" in shop.call("--write", "policy", "trust", "--yes").error["hint"]


def test_trust_shows_that_a_policy_with_no_rules_takes_every_right_away(shop):
    shop.write("policies/default.toml", '[read]\nhide = ["orders.note"]')
    lost = {"env": "dev", "what": "read", "before": "allow", "after": "deny", "commands": ["*"]}
    assert lost in shop.call("policy", "diff").data["rights"]
    screen = shop.terminal("--write", "policy", "trust", answers=["y"]).stdout
    assert "dev: read *: deny (was allow)" in screen.partition("Trust them?")[0]
    assert "dev: write *: deny (was ask)" in screen
    assert "extends" in screen
