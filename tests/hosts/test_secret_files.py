import pytest

SETTINGS = r"""
# Shop
export DB_PASSWORD=Zq1-plain # rotated in May
DATABASE_URL=postgresql://writer:Zq2%40url@db.internal/shop
SESSION_SECRET="Zq3 \"quoted\" | words"
SMTP_PASS='Zq4#single'
TOKEN_EVENTS=Zq18B9xK2mQ7vL4nR8sT1wY6
PAYMENTS=Zq5aB9xK2mQ7vL4nR8sT1wY6
SIGNING_KEY="-----BEGIN KEY-----
Zq6first-line
Zq7second-line
-----END KEY-----"
LONG_TOKEN=Zq8%s
ADMIN_PASSWORD='Zq9 it'\''s mine'
APP_KEY=base64:Zq10YmFyYmF6cXV4=
NOTE_SECRET=`Zq11 "both" kinds`
DOLLAR_PASSWORD=$Zq12dollar
DEFAULT_PASSWORD=${GIVEN:-Zq13default}
JOINED_PASSWORD="Zq14 "joined
WRAPPED_TOKEN=Zq15\
wrapped
TRIPLE_SECRET=%q
Zq16triple
%q
block_secret: |
  Zq17block
TOKENIZER=bert-base
TLS_KEY=/etc/ssl/shop.pem
LOGIN_TOKEN_MAX_AGE=3600
ROUTING_KEY=orders
MAX_TOKENS=4096
PASSWORD_POLICY=strict
APP_ENV=production
TOKEN_TTL=86400
AUTH_URL=https://login.example.com/start
GIT_COMMIT=0123456789abcdef0123456789abcdef01234567
""".replace("%s", "Zq" * 400).replace("%q", '"' * 3)
PRINTED = [
    "Zq18B9xK2mQ7vL4nR8sT1wY6",
    *("$Zq12dollar", "Zq13default", "Zq14 joined", "Zq15wrapped", "Zq16triple", "Zq17block"),
    *("Zq9 it's mine", "Zq10YmFyYmF6cXV4=", 'Zq11 "both" kinds'),
    *("Zq1-plain", "Zq2@url", "Zq2%40url", 'Zq3 "quoted" | words', "Zq4#single"),
    *("Zq5aB9xK2mQ7vL4nR8sT1wY6", "Zq6first-line", "Zq7second-line", "Zq8" + "Zq" * 400),
]
HARMLESS = "orders 4096 strict bert-base /etc/ssl/shop.pem 3600 "
HARMLESS += "production 86400 db.internal https://login.example.com/start 0123456789abcdef"
INVENTORY = """
[services.api]
role = "web"
logs = ["printed"]
checks = [{ command = "cat printed; exit 2" }, { command = "tail -n 1 printed" }]
deploy = { path = "srv/{{host}}", shared = [".env"], %s }
[services.api.manager]
kind = "command"
start = "cat printed; false"
stop = "true"
status = "%s"
[actions.show]
description = "Print it"
effect = "read"
role = "web"
command = ["cat", "printed"]
[actions.hang]
description = "Print it, and hang"
effect = "read"
role = "web"
timeout = "2s"
command = ["sh", "-c", "cat printed; sleep 60"]
"""


@pytest.fixture
def shop(here, project):
    def configure(hooks="keep = 5", status="false"):
        project.write("srv/here/shared/.env", SETTINGS)
        project.write("printed", "".join(f"got {each}\n" for each in PRINTED))
        project.write("build/app", "")
        return here(INVENTORY % (hooks, status))

    return configure


def test_a_log_loses_the_secrets_of_the_shared_env_and_nothing_else(shop):
    project = shop()
    with (project.root / "printed").open("a") as log:
        log.write(f"{HARMLESS}\n")
    lines = project.call("services", "logs", "api").data["lines"]
    assert [line["text"] for line in lines] == ["got [redacted]"] * len(PRINTED) + [HARMLESS]
    assert project.call("services", "logs", "api", "--grep", "Zq").data["total"] == 0


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("health", "false"),
        ("health --format nagios", "false"),
        ("services status", "cat printed; exit 4"),
        ("actions run show", "false"),
        ("actions run hang", "false"),
        ("--write services start --env prod api", "false"),
    ],
)
def test_nothing_that_shows_a_hosts_output_shows_them(shop, words, status):
    reply = shop(status=status).call(*words.split())
    assert "[redacted]" in reply.stdout + reply.stderr
    assert "Zq" not in reply.stdout + reply.stderr


@pytest.mark.parametrize("stage", ["prepare", "migrate"])
def test_a_failed_hook_shows_neither_them_nor_what_looks_secret(shop, project, stage):
    project.write("more", "mysql://root:Zq9@db\nAPI_KEY=Zq10\n")
    shop(f'{stage} = ["cd {project.root}; tail -n 9 printed; cat more; exit 1"]')
    reply = project.call("--write", "deploy", "run", "--env", "prod", "api", "--artifact", "build")
    assert len(reply.data["failed"]["output"]) == 9 + 2
    assert "Zq" not in reply.stdout + reply.stderr + str(project.audit_records())


def test_the_cap_on_an_actions_output_leaves_no_part_of_one(shop):
    project = shop()
    project.write("printed", f"{PRINTED[-1]} " * 100)
    reply = project.call("actions", "run", "show")
    assert reply.data["truncated"]
    assert "Zq" not in reply.stdout
