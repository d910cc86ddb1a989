import re

import pytest


@pytest.mark.parametrize(
    ("code", "word", "usual"),
    [(0, "OK", 0), (1, "WARNING", 0), (2, "CRITICAL", 1), (3, "UNKNOWN", 1)],
)
def test_nagios_exits_as_a_plugin_does(here, code, word, usual):
    project = here(f'[checks.load]\ncommand = "echo high; exit {code}"')
    reply = project.call("health", "check", "--format", "nagios")
    assert reply.code == code
    assert re.match(rf"OPSCLI {word} - prod: [^|]+ \| critical=\d", reply.stdout)
    assert project.call("health").code == usual
    assert project.call("health", "check", "laod", "--format", "nagios").code == 3


def test_nagios_output_stays_within_what_nagios_reads(here):
    project = here("[checks]\n" + "".join(f'c{n} = {{ disk = "/no|{n}" }}\n' for n in range(150)))
    text = project.call("health", "check", "--format", "nagios").stdout
    assert len(text.encode()) <= 4096
    assert text.count("|") == 1
    assert text.endswith(" more\n")


def test_prometheus_has_one_series_for_every_check(here):
    project = here(
        """
        [services.api]
        role = "web"
        manager = { kind = "command", start = "true", stop = "true", status = "true" }
        checks = [{ command = "true" }, { command = "exit 2" }, { disk = "/", critical = "100%" }]
        """
    )
    lines = project.call("health", "check", "--format", "prometheus").stdout.splitlines()
    samples = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
    values = {series: float(value) for series, value in samples}
    assert len(values) == len(samples)
    assert all(re.fullmatch(r'opscli_\w+\{(\w+="[^"]*",?)+\}', series) for series in values)
    labels = '{env="prod",name="api",host="here",check="%s"}'
    assert values["opscli_check_up" + labels % "command"] == 1
    assert values["opscli_check_up" + labels % "command-2"] == 0
    assert 0 < values["opscli_check_value" + labels % "disk"] < 100
    assert values['opscli_root_cause{env="prod",name="api"}'] == 1
