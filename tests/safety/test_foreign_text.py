import json

import pytest

from opscli.config.secrets import Secrets
from opscli.safety.foreign_text import redact_foreign

KEY = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2, "c2VjcmV0c2VjcmV0c2VjcmV0" * 2, "Zm9vYg=="]


@pytest.mark.parametrize(
    "line",
    [
        "connecting to postgresql://app:<s3cr@t/x>@db/shop now",
        "redis://:<hunter2>@cache:6379/0",
        "https://<0123456789abcdef0123456789abcdef>@errors.example.com/1",
        "host=db password=<hunter2> user=app",
        "Server=db;Password=<hun;ter2!>;User=app",
        "+ PGPASSWORD=<hunter2> psql",
        "MYSQL_PWD='<two words>' mysql",
        "GET /hook?access_token=<abc123>&page=2 200",
        '{"user":"a","password":"<hun\\"ter 2>","n":1}',
        '{"msg":"got {\\"apiKey\\":\\"<abc123>\\"}"}',
        "{'client_secret': '<abc>', 'id': 4}",
        '{"password"=>"<hunter2>"}',
        "  password: <letmein>",
        "SECRET_KEY_BASE=<0a1b2c>",
        "Authorization: Bearer <abc.def-ghi>",
        "authorization: Basic <dXNlcjpwYXNz>",
        "X-Api-Key: <k-12345>",
        "sent Bearer <abcd1234efgh> upstream",
        "tool --db-password <hunter2> --fast",
        "+ mysqldump -h db -uroot -p<S3cret> shop",
        "+ curl -fsS -u admin:<hunter2> example.com",
        "\x1b[36mpassword\x1b[0m=\x1b[35m<hunter2> user=app",
        "Cookie: <session=abc123>",
        "password=<hun(ter2>",
        "password = <hunter2(>",
        "dial app:<hunter2>@tcp(db:3306)/shop",
        "ALTER ROLE app PASSWORD '<it''s>'",
        "session <eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln> ended",
    ],
)
def test_a_secret_is_known_by_its_look_and_the_rest_is_kept(line):
    before, _, rest = line.rpartition("<")
    secret, _, after = rest.partition(">")
    mask = "***" if "://" in line else "[redacted]"
    assert redact_foreign(before + secret + after) == before + mask + after


@pytest.mark.parametrize(
    "line",
    [
        'password authentication failed for user "app"',
        "Access denied for user 'app'@'db' (using password: YES)",
        "Invalid token: expired",
        "bad password: too short",
        "tokens=1500 max_tokens: 4096 bypass=cache pass=12 PWD=/srv/api",
        '{"next_page_token":"abc123","token":null,"secret":{"name":"db"}}',
        "GET http://api:8080/users/ann@example.com",
        "missing bearer token",
        '    token = request.headers.get("X-Token")',
        'connect(password=os.environ["PW"])',
        "expired token: user_id=42",
        "POST /api/token:refresh 200",
        "cannot read secret: /run/secrets/db",
        "mysql -h db -P3306 -p shop; mkdir -p x; curl -u ann example.com",
        "Token::parse failed, as token == other",
    ],
)
def test_ordinary_lines_are_left_alone(line):
    assert redact_foreign(line) == line


@pytest.mark.parametrize("window", [slice(None), slice(1, None), slice(-1)])
def test_a_private_key_is_removed_even_with_prefixes_or_one_end_missing(window):
    lines = ["-----BEGIN RSA PRIVATE KEY-----", *KEY, "-----END RSA PRIVATE KEY-----"][window]
    logged = "".join(f"12:00 api[1]: {line}\n" for line in lines)
    for text in (logged, json.dumps("\n".join(lines))):
        shown = redact_foreign(text)
        assert not any(line[1:] in shown for line in KEY)
        assert shown.count("\n") == text.count("\n")


def test_no_cut_leaves_part_of_a_secret():
    text = f"{'word ' * 60}mysql://app:{'Q' * 500}@db password='Q Q Q' {'word ' * 60}"
    for position in range(len(text)):
        assert "Q" not in redact_foreign(text[:position], cut="end")
        assert "Q" not in redact_foreign(text[position:], cut="start")
    assert redact_foreign(text, cut="end").startswith("word word")


@pytest.mark.parametrize(
    "piece",
    [
        "://a:",
        "token=",
        'token=\\"',
        "token=a,",
        "eyJ",
        "password '",
        "Bearer ",
        ",a",
        "A",
        "mysql - -p ",
    ],
)
def test_repetitive_text_is_redacted_without_backtracking(piece):
    text = "-----BEGIN PRIVATE KEY----- token=" + piece * 100_000
    assert redact_foreign(text).startswith("-----BEGIN")


def test_known_values_and_looks_do_not_hide_each_other(tmp_path):
    secrets = Secrets(None, tmp_path, "shop", str)
    secrets.remember("secret")
    secrets.remember("correct horse battery")
    text = "client_secret=abc123 token=correct horse battery"
    assert redact_foreign(text, secrets) == "client_[redacted]=[redacted] token=[redacted]"


def test_a_password_that_is_a_plain_word_or_number_garbles_no_other(tmp_path):
    secrets = Secrets(None, tmp_path, "shop", str)
    secrets.remember("postgres")
    secrets.remember("4711")
    others = "postgresql postgres://db took 147110ms"
    assert redact_foreign(f"{others} -ppostgres 4711", secrets) == (
        f"{others} -p[redacted] [redacted]"
    )


def test_json_stays_json_when_a_number_is_redacted():
    document = json.dumps({"token": 123456, "inner": json.dumps({"secret": 654321, "n": 1})})
    shown = json.loads(redact_foreign(document))
    assert shown["token"] == json.loads(shown["inner"])["secret"] == "[redacted]"
