import pytest

from opscli.config.named_files import named_files
from opscli.config.parsing import parse_inventory
from opscli.errors import Invalid

BOTH = """
project = "shop"
[services.api]
manager = { kind = "kubernetes", workload = "deployment/api", container = "app" }
settle = "9s"
[env.prod.cluster]
context = "prod"
namespace = "shop"
[env.dev.hosts]
here = { local = true, roles = ["web"] }
"""
ON_A_HOST = """
[env.dev.services.api]
role = "web"
manager = { kind = "command", start = "bin/up.sh", stop = "true", status = "true" }
"""


def parsed(text):
    return parse_inventory({"opscli.toml": text.encode()})


def test_a_service_in_a_cluster_exists_only_where_there_is_one():
    assert [list(parsed(BOTH).environment(name).services) for name in ("prod", "dev")] == [
        ["api"],
        [],
    ]


def test_an_environment_overrides_only_the_keys_that_it_gives():
    inventory = parsed(BOTH + '[env.prod.services.api]\nmanager = { workload = "statefulset/x" }')
    api = inventory.environment("prod").services["api"]
    assert (api.manager.workload, api.manager.container, api.settle) == ("statefulset/x", "app", 9)
    assert inventory.services["api"].manager.workload == "deployment/api"


def test_an_environment_may_run_it_on_hosts_and_its_programs_are_under_trust(tmp_path):
    inventory = parsed(BOTH + ON_A_HOST)
    assert not inventory.environment("dev").services["api"].in_cluster
    assert inventory.environment("prod").services["api"].in_cluster
    assert "bin/up.sh" in named_files(inventory, tmp_path, [])


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (BOTH.replace('context = "prod"\n', ""), "env.prod.cluster"),
        (BOTH.replace('"shop"\n[env.dev', '"shop/../x"\n[env.dev'), "env.prod.cluster"),
        (BOTH.replace("deployment/api", "secret/api"), "services.api.manager"),
        (BOTH.replace("deployment/api", "deployment/other/api"), "services.api.manager"),
        (BOTH.replace("settle", 'role = "web"\nsettle'), "services.api"),
        (BOTH + "[env.dev.services.apl]", "env.dev.services.apl"),
        (BOTH + '[env.dev.services.api]\nsettel = "1s"', "env.dev.services.api.settel"),
        (BOTH + '[env.dev.services.api]\nneeds = ["api"]', "env.dev.services.api.needs"),
        (BOTH + ON_A_HOST.replace('"web"', '"wob"'), "env.dev.services.api.role"),
        (
            BOTH + '[env.dev.databases.main]\nurl = "mysql://a@b/c"\nvia = "cluster:service/db"',
            "env.dev.databases.main.via",
        ),
        (
            BOTH + '[env.prod.databases.main]\nurl = "mysql://a@b/c"\nvia = "cluster:pod/db"',
            "env.prod.databases.main.via",
        ),
    ],
)
def test_a_fault_names_its_key(text, key):
    with pytest.raises(Invalid) as caught:
        parsed(text)
    assert caught.value.details["key"] == key
