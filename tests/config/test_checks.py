import pytest

from opscli.config.checks import Check
from opscli.config.services import Supervisor, Systemd


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({}, "exactly one of"),
        ({"http": "http://a", "tcp": "a:1"}, "exactly one of"),
        ({"command": " "}, "empty"),
        ({"http": "file:///etc/passwd"}, "http:// or https://"),
        ({"http": "http://a/\r\nX: y"}, "http:// or https://"),
        ({"http": "http://me:pw@a/"}, "password"),
        ({"http": "http://a", "status": 7}, "HTTP status"),
        ({"http": "http://a", "warning": 1}, "does not apply"),
        ({"tcp": "a"}, "HOST:PORT"),
        ({"tcp": "a:99999"}, "HOST:PORT"),
        ({"tcp": "a:1/x"}, "HOST:PORT"),
        ({"tls": "a", "warning": 21}, "needs a unit"),
        ({"tls": "a", "warning": "7d", "critical": "21d"}, "before critical"),
        ({"disk": "/", "warning": "95%", "critical": "80%"}, "before critical"),
        ({"disk": "/", "warning": "10GB"}, "percentage"),
        ({"sql": "SELECT 1", "critical": "nan"}, "a number"),
        ({"sql": "SELECT 1", "role": "web"}, "does not apply"),
    ],
)
def test_a_check_that_cannot_mean_what_it_says_is_refused(keys, problem):
    with pytest.raises(ValueError, match=problem):
        Check(**keys)


@pytest.mark.parametrize(
    ("warning", "critical", "expected"),
    [
        (10, 100, {9: None, 10: "warning", 100: "critical"}),
        (5, 1, {6: None, 5: "warning", 0: "critical"}),
        (None, 1, {0: None, 1: "critical"}),
        ("> 0", None, {0: None, 1: "warning"}),
        (None, "< 1", {1: None, 0: "critical"}),
    ],
)
def test_thresholds_rise_or_fall(warning, critical, expected):
    thresholds = Check(sql="SELECT 1", warning=warning, critical=critical).thresholds()
    for value, status in expected.items():
        assert next((each.status for each in thresholds if each.crossed_by(value)), None) == status


@pytest.mark.parametrize("name", ["*", "shop-*", "--all", "a b", ""])
def test_a_unit_is_never_a_pattern_or_an_option(name):
    with pytest.raises(ValueError, match="one unit"):
        Systemd(unit=name)


@pytest.mark.parametrize("name", ["all", "a b", "-c", ""])
def test_a_program_is_never_every_program(name):
    with pytest.raises(ValueError, match="GROUP"):
        Supervisor(program=name)
