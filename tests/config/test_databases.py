import pytest

from opscli.config.databases import Address, Database, Tls, parse_url


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mysql+pymysql://a%40b@db/x%20y", Address("mysql", "x y", "a@b", "db", 3306)),
        ("postgres://app@[::1]:6432/shop", Address("postgresql", "shop", "app", "::1", 6432)),
        ("mariadb://app@/s?unix_socket=/run/m", Address("mariadb", "s", "app", "", 3306, "/run/m")),
        ("postgresql://app@%2FRun/s?port=1", Address("postgresql", "s", "app", "", 1, "/Run")),
        ("sqlite:///shop.db", Address("sqlite", "shop.db")),
        ("sqlite:////srv/a:b@c.db", Address("sqlite", "/srv/a:b@c.db")),
    ],
)
def test_urls_are_read(url, address):
    assert Database(url=url).address == address


@pytest.mark.parametrize(
    "url",
    [
        "mysql://app:hunter2@db/shop",
        "mysql://app:hun/ter#2?hunter2@db/shop",
        "postgresql://app@corp:hunter2@db/shop",
        "postgresql://app@db/shop?password=hunter2",
        "oracle://app:hunter2@db/shop",
    ],
)
def test_a_password_in_the_url_is_refused_with_the_command_that_moves_it(project, url):
    project.write("opscli.toml", f'project = "p"\n[env.dev.databases.main]\nurl = "{url}"\n')
    reply = project.call("--write", "policy", "trust", "--yes")
    assert reply.code == 2
    assert "opscli --write secrets set" in reply.stderr
    assert "hunter2" not in reply.stdout + reply.stderr


@pytest.mark.parametrize(
    "url",
    [
        "db/shop",
        "mysql://db/shop",
        "mysql://app@/shop",
        "mysql://app@db:port/shop",
        "mysql://app@db:99999/shop",
        "mysql://app@a..b/shop",
        "postgresql://app@a,b/shop",
        "postgresql://app@db/shop?sslmode=disable",
        "postgresql://app@db/shop?host=other",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite:///shop.db?mode=rwc",
    ],
)
def test_malformed_urls_are_refused(url):
    with pytest.raises(ValueError, match="url "):
        parse_url(url)


def test_only_loopback_and_sockets_go_without_verification_by_default():
    def mode(place, **keys):
        return Database(url=f"mysql://app@{place}", **keys).tls_mode

    assert mode("db.internal/s") == mode("127.0.0.1.example.com/s") == "verify-full"
    assert mode("db.internal/s", via="box") == mode("[::1]/s", tls=Tls(ca="ca")) == "verify-full"
    assert mode("localhost/s") == "prefer"
    assert mode("/s?socket=/run/m") == "off"


def test_a_key_that_would_be_ignored_is_refused():
    with pytest.raises(ValueError, match="ignored"):
        Tls(mode="require", ca="ca.pem")
    with pytest.raises(ValueError, match="SQLite"):
        Database(url="sqlite:///shop.db", via="box")
