"""What is masked and what stays readable, in texts and in items."""

import json
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from supervisor._core.failure.masking import mask
from supervisor._core.failure.secret_names import is_secret_name
from supervisor._core.failure.secret_values import secrets_in
from supervisor._wire.items import describe

SECRET = "zq7-Horse9"
SECRET_NAMES = """
password PGPASSWORD db_pass passwd clientSecret AWS_SECRET_ACCESS_KEY X-Api-Key apiKey APIKey apikey token
refresh-token idToken Proxy-Authorization Set-Cookie credentials auth private_key password2 SECRET_KEY_BASE
OPENAI_KEY SLACK_WEBHOOK_URL
"""
ORDINARY_NAMES = """
tokens max_tokens maxTokens tokenizer token_count token_ids author authority primary_key PRIMARY_KEY key monkey
password_file has_password eos_token passed bypass forward_pass secretary signature
"""
FRAME = '  File "jobs.py", line 3, in work\n    '


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secrets_name(name):
    assert is_secret_name(name)
    assert mask(f"a=1 {name}={SECRET} b=2") == f"a=1 {name}=*** b=2"
    assert describe({name: "abc", "user": "kim"}).count("abc") == 0


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_an_ordinary_name(name):
    assert mask(text := f"{name}={SECRET} {name}: {SECRET} --{name} {SECRET}") == text
    assert describe({name: SECRET}) == repr({name: SECRET})


# § is the secret.
@pytest.mark.parametrize(
    "text",
    [
        '{"user": "kim", "password": "§", "n": 1}',
        '{"password":§,"n":1}',
        '{"password" "§"}',
        '{"user": "kim", "password": "§',
        r'"{\"password\": \"§\", \"n\": 1}"',
        "Login(user='kim', password=b'§')",
        "connect(host=db, password=§)",
        "Server=db;PWD=§;Port=1",
        "my api key: § is wrong",
        "sent Authorization: Bearer § to db",
        r"b'GET / HTTP/1.1\r\nAuthorization: Basic §\r\nHost: db'",
        "{'Authorization': 'Bearer §'}",
        "[(b'x-api-key', b'§'), (b'host', b'db')]",
        '[{"name": "DB_PASSWORD", "value": "§"}]',
        "headers['Authorization'] = '§'",
        "refused Bearer § at once",
        "postgres://kim:§@db:5432/app",
        "redis://:§@db",
        "jdbc:oracle:thin:kim/§@db:1521/app",
        "kim:§@tcp(db:3306)/app",
        '<user>kim</user><wsse:Password Type="text">§</wsse:Password><tokens>3</tokens>',
        "https://kim:§@db/@scope/name?mail=kim@example.org",
        "https://db/a?page=2&token=§&n=1",
        "https://db/a?key=§",
        "https://db/a?X-Amz-Signature=§&X-Amz-Date=1",
        "https://db/a?sv=1&sig=§",
        "https://hooks.slack.com/services/§ fails",
        "https://discord.com/api/webhooks/123/§",
        "mysql --user kim --password § app",
        "Command '['mysql', '--password', '§', 'app']' failed",
        "curl -u kim:§ db",
        "é İ password=§ é",
        FRAME + 'connect(user=user, password="§")',
        FRAME + 'connect("db?password=§")',
    ],
)
def test_only_the_secret_goes(text):
    masked = text.replace("§", "***")
    assert mask(text.replace("§", SECRET)) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("password='a b\\'c' n=1", "password='***' n=1"),
        ('{"password": "a"b c", "n": 1}', '{"password": "***", "n": 1}'),
        ("password=a,b;c)d&e n=1", "password=*** n=1"),
        ("db:\n  password: correct horse\n  port: 1", "db:\n  password: ***\n  port: 1"),
        ("sent Cookie: a=1; b=2\nHost: db", "sent Cookie: ***\nHost: db"),
        ("{'credentials': {'a': ['x)', 2], 'b': 3}, 'n': 1}", "{'credentials': ***, 'n': 1}"),
        ("get(auth=Basic('kim', 'x'), n=1)", "get(auth=***, n=1)"),
        ("amqp://kim:a@b/c#d@db/app", "amqp://kim:***@db/app"),
        (f"https://{'a1' * 16}@db/1", "https://***@db/1"),
        (f"https://chat.example.org/hooks/{'a1' * 13}", "https://chat.example.org/hooks/***"),
        ("-----BEGIN RSA PRIVATE KEY-----\nab+/\ncd==\n-----END", "-----BEGIN RSA PRIVATE KEY-----***-----END"),
    ],
)
def test_all_of_a_secret_goes(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'password'",
        "{'password': None, 'token': ''}",
        "['user', 'password', 'mail'] ['token', 'a', 'b']",
        "{'prompt': 'Password:', 'user': 'kim'}",
        "http://db:8080/users/kim@example.org ssh://git@db/app",
        "jwt.InvalidToken: it has expired",
        "the bearer of news, a bearer instrument",
        "auth: kim has logged in",
        "login --password --verbose",
        "PWD=/home/kim",
        FRAME + 'token = fetch(password=row["password"], auth=auth)',
        FRAME + "if token == secret: return {'token': token}",
    ],
)
def test_what_is_no_secret_stays(text):
    assert mask(text) == text


def test_a_known_value_goes_however_it_is_quoted():
    odd, long = "a\\b 'é\" c", "x1" * 200
    known = secrets_in({"password": odd, "token": long, "pin_secret": 12345678, "url": f"db://kim:{SECRET}@db"})
    assert mask(f"{odd} {odd!r} {odd.encode()} 12345678 {SECRET} kim", known) == "*** '***' b'***' *** *** kim"
    assert mask(f"'{long[:200]}", known) == "'***"
    assert mask(f"password={odd}", known) == "password=***"
    assert secrets_in({"password": "short", "token": "however", "user": SECRET}) == set()


@dataclass
class Login:
    padding: str
    password: str
    more: str = "y" * 130


@dataclass(slots=True)
class Slim:
    password: str


def pydantic_model(secret):
    model = pytest.importorskip("pydantic").create_model("Model", user=(str, ...), password=(str, ...))
    return model(user="kim", password=secret)


@pytest.mark.parametrize("secret", ["zq7", "zq7" * 50, "zq7 '\"\\" * 200], ids=["short", "long", "odd"])
@pytest.mark.parametrize(
    "make",
    [
        lambda secret: {"user": "kim", "a": [{"b": {"password": secret}}]},
        lambda secret: OrderedDict(user="kim", password=secret),
        lambda secret: {"user": "kim", "credentials": SimpleNamespace(a=[secret])},
        lambda secret: Login("kim" + "x" * 400, secret),
        lambda secret: ("kim", Slim(secret)),
        lambda secret: namedtuple("Pair", "user apiKey")("kim", secret),
        pydantic_model,
        lambda secret: [("From", "kim"), ("Authorization", secret)],
        lambda secret: ["login", "kim", "--password", secret],
        lambda secret: json.dumps({"user": "kim", "a": "x" * 400, "password": secret, "b": "y" * 130}),
        lambda secret: json.dumps({"user": "kim", "password": secret}).encode(),
        lambda secret: json.dumps({"user": "kim", "password": secret * 100 + "x" * 100_000 + secret}),
    ],
)
def test_no_cut_shows_a_part_of_an_items_secret(make, secret):
    shown = describe(make(secret))
    assert "kim" in shown
    assert "***" in shown
    assert "zq" not in shown
    assert "q7" not in shown


def test_looking_for_secrets_runs_none_of_the_users_code_and_ends():
    asked = []

    class Lazy:
        def __getattribute__(self, name):
            asked.append(name)

    circle = [Lazy(), Slim(SECRET), list(range(1_000_000))]
    circle.append(circle)
    assert secrets_in(circle) == {SECRET}
    assert not asked


@pytest.mark.parametrize(
    "piece",
    [
        *("token", "token=", "token='", "token=(", "token=\\", "token ", "'token', '", "('token', 'a", "--token "),
        *("://", "://a:", "a:@", "\\", " ", "'", "bearer ", "-u a", "/hooks/", 'File "", line 1', "token=)", "token=<"),
        *('File "", line 1\n    token="', "-----BEGIN PRIVATE KEY-----", 'cookie: ="', '\'token\', """', "aaaaaaaab"),
    ],
)
def test_no_text_takes_for_ever(piece):
    """In quadratic time, each would take minutes."""
    repeated = piece * (150_000 // len(piece))
    for start in ("", "@ token='", "x://a:b token=("):
        assert mask(f"password={SECRET} {start}{repeated}@", ["a" * 40]).startswith("password=*** ")
