import pytest

from opscli.config.parsing import parse_inventory
from opscli.errors import Invalid
from opscli.units import Duration, Size

BASE = """\
project = "shöp"
[env.dev.hosts]
box = { local = true, roles = ["web"] }
[env.dev.databases.main]
url = "mysql://a@db/shop"
[services.api]
role = "web"
manager = { kind = "systemd", unit = "api" }
"""


def parse(text, **more):
    return parse_inventory({"opscli.toml": text.encode(), **more})


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        (BASE + "setle = '1s'", "opscli.toml: services.api.setle: unknown key", "settle"),
        (BASE.replace("unit =", "unti ="), "services.api.manager.unti", "unit"),
        (BASE.replace('"systemd"', '"upstart"'), "services.api.manager", "supervisor"),
        (BASE + "checks = [{ htp = 'x' }]", "services.api.checks[0].htp", "http"),
        (BASE + "settle = 'soon'", "services.api.settle: 'soon' is not a duration", ""),
        (BASE + "needs = 'main'", "services.api.needs: expected array", ""),
        (BASE + "needs = ['mian']", "services.api.needs", "main"),
        (BASE + "needs = ['api']", "cycle: api needs api", ""),
        (BASE.replace('role = "web"', 'role = "wbe"'), "services.api.role", "web"),
        (BASE.replace('role = "web"', ""), "services.api: missing the key role", ""),
        ('default_env = "deb"\n' + BASE, "default_env", "dev"),
        (BASE + '[env."a *"]', "cannot be a name", "letters"),
        (BASE + "[checks.main]\ndisk = '/'", "checks.main", "Rename"),
        (BASE + "role = ", "opscli.toml is not valid TOML", "Mend"),
        ("version = 2\n" + BASE, "version", ""),
        ("a = " + "[" * 5000, "not valid TOML", ""),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_names_the_file_the_key_and_the_way_out(text, message, hint):
    with pytest.raises(Invalid) as raised:
        parse(text)
    assert message in raised.value.message
    assert hint in raised.value.hint


@pytest.mark.parametrize(
    "line", ['url = "mysql://a:hunter2@db/shop"', 'url = "mysql://a@db/s"\npassword = "hunter2"']
)
def test_a_typed_password_is_refused_with_the_command_that_moves_it(line):
    with pytest.raises(Invalid) as raised:
        parse(BASE.replace('url = "mysql://a@db/shop"', line))
    said = raised.value.message + raised.value.hint
    assert "opscli --write secrets set" in said
    assert "hunter2" not in said


def test_the_local_file_overrides_keys_and_is_blamed_for_its_own():
    local = b'[env.dev.databases.main]\npassword = "env:MINE"'
    database = parse(BASE, **{"opscli.local.toml": local}).env["dev"].databases["main"]
    assert (database.url, database.password) == ("mysql://a@db/shop", "env:MINE")
    with pytest.raises(Invalid, match=r"^opscli\.local\.toml"):
        parse(BASE, **{"opscli.local.toml": local.replace(b"password", b"pasword")})


def test_a_file_saved_on_windows_reads_the_same():
    assert parse("\ufeff" + BASE.replace("\n", "\r\n")) == parse(BASE)
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(Invalid, match="not UTF-8"):
            parse_inventory({"opscli.toml": BASE.encode(encoding)})


def test_amounts_as_people_type_them():
    assert {Duration.parse(each) for each in ("90s", "90 s", "1m30s", "1.5 Min", 90, " 90")} == {90}
    assert {Size.parse(each) for each in ("24KB", "24kb", "24 kB", "24k", 24000)} == {24000}
    assert Size.parse("1MiB") == 2**20
    for wrong in ("", "-1s", "1,5s", "1 30", "nan", "1e400", True, "10 parsecs"):
        with pytest.raises(ValueError, match="not a duration"):
            Duration.parse(wrong)
