import pytest

from opscli.deploy.journal import Serving, parse
from opscli.errors import Invalid


def test_a_torn_record_does_not_take_the_next_one_with_it():
    record = Serving(run='{"v":2,', release="abc")
    assert parse([record.line()[:20] + record.line(), "", record.line()[:-1]], "web1") == [record]


def test_a_newer_format_is_refused_rather_than_misread():
    with pytest.raises(Invalid, match="format 2"):
        parse(['{"v":2,"event":"begin"}'], "web1")
