"""One busy caller cannot starve another."""

from contextlib import ExitStack

import httpx2
import pytest

from opscli import rate
from opscli.config.team_limits import TeamLimits
from opscli.errors import LimitReached
from opscli.principal import Principal
from opscli.server.quotas import MOST_CALLS, Quotas

READ = ("db", "query", "SELECT 1")


def test_a_principal_that_calls_too_much_is_told_to_wait_and_no_one_else_is(own_shop):
    own_shop.configure("[team.limits]\ncalls_a_minute = 6\ncalls_at_once = 1\n")
    server = own_shop.server.start()
    token = own_shop.token("ann")
    ann, her_agent = server.laptop(token), server.laptop(token)
    her_agent.environ["CLAUDECODE"] = "1"

    running = own_shop.start_slow_read(her_agent, "busy")
    refused = her_agent.call(*own_shop.insert(1))
    assert (refused.code, refused.error["code"], own_shop.marks(1)) == (5, "broker_busy", 0)
    assert ann.call(*READ).code == 0
    running.terminate()
    running.communicate()

    refused = [her_agent.call(*READ) for _ in range(12)][-1]
    assert (refused.code, refused.error["code"]) == (5, "rate_limited")
    headers = {"authorization": f"Bearer {token}"}
    over_mcp = [httpx2.post(f"{server.url}/mcp", headers=headers, trust_env=False) for _ in "12"]
    assert over_mcp[-1].status_code == 429
    assert 1 <= int(over_mcp[-1].headers["retry-after"]) <= 10
    assert ann.call(*READ).code == own_shop.member("bob").call(*READ).code == 0


def test_busy_principals_together_leave_a_place_for_one_with_nothing_running():
    quotas, taken = Quotas(TeamLimits()), 0
    with ExitStack() as held:
        for number in range(40 * 16):
            try:
                held.enter_context(quotas.place(Principal(f"agent{number // 16}", "token")))
                taken += 1
            except LimitReached:
                pass
        assert taken < MOST_CALLS
        held.enter_context(quotas.place(Principal("on-call", "person")))


def test_a_rate_allows_its_burst_then_recovers_and_forgets_old_keys(monkeypatch):
    now = 100.0
    monkeypatch.setattr(rate.time, "monotonic", lambda: now)
    limit = rate.Rate(2, 3)
    assert [limit.take("a") for _ in range(4)] == [0, 0, 0, pytest.approx(0.5)]
    now += 0.5
    assert [bool(limit.take("a")) for _ in range(2)] == [False, True]
    for number in range(rate.MOST_KEYS):
        limit.take(str(number))
    assert not limit.wait("a")
