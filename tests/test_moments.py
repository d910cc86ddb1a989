import time
from datetime import datetime, timedelta, timezone

import pytest

from opscli.errors import Invalid
from opscli.moments import moment, period

BERLIN = timezone(timedelta(hours=1))


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture(autouse=True)
def _half_past_two(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: at("2027-01-04T14:30+01:00"))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("15m", "2027-01-04T14:15+01:00"),
        ("2 hours ago", "2027-01-04T12:30+01:00"),
        ("1 day", "2027-01-03T14:30+01:00"),
        ("9:05", "2027-01-04T09:05+01:00"),
        ("23:50:10", "2027-01-03T23:50:10+01:00"),
        ("13:00Z", "2027-01-04T13:00Z"),
        ("14:00 UTC", "2027-01-03T14:00Z"),
        ("08:00-05:00", "2027-01-04T13:00Z"),
        ("today", "2027-01-04T00:00+01:00"),
        ("Yesterday 09:00", "2027-01-03T09:00+01:00"),
        ("2026-12-24", "2026-12-24T00:00+01:00"),
        ("2026-12-24 18:00", "2026-12-24T18:00+01:00"),
        ("2026-12-24T18:00:00Z", "2026-12-24T18:00Z"),
    ],
)
def test_a_time_is_read_on_the_callers_clock(text, meant):
    assert moment(text, BERLIN) == at(meant)


@pytest.mark.parametrize("text", ["", "0", "soon", "25:00", "2027-13-01", "-5m", "9" * 400])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(Invalid):
        moment(text, BERLIN)


def test_a_period_may_end_later_today_but_not_before_it_starts():
    assert period("14:00", "15:00", BERLIN) == (at("2027-01-04T13:00Z"), at("2027-01-04T14:00Z"))
    with pytest.raises(Invalid):
        period("1h", "2h", BERLIN)
