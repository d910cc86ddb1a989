import random

from opscli.config.dependencies import Graph
from opscli.config.inventory import Environment
from opscli.config.services import Service, Systemd


def graph_of(needs):
    services = {
        name: Service(role="web", manager=Systemd(unit="x"), needs=tuple(needed))
        for name, needed in needs.items()
    }
    return Graph(Environment("prod", "default", {}, {}, services, {}, {}))


def test_any_selection_comes_after_all_that_it_needs():
    for seed in range(50):
        chance = random.Random(seed)
        names = [f"s{number}" for number in range(12)]
        needs = {
            n: chance.sample(names[:i], min(i, chance.randrange(3))) for i, n in enumerate(names)
        }
        graph = graph_of(dict(chance.sample(list(needs.items()), 12)))
        reach = {}
        for name in names:
            reach[name] = set(needs[name]).union(*(reach[need] for need in needs[name]))
            assert set(graph.all_needs([name])) == reach[name]
        order = graph.order(chance.sample(names, 6))
        for place, name in enumerate(order):
            assert reach[name].isdisjoint(order[place:])
            assert set(graph.all_dependents([name])) == {n for n in names if name in reach[n]}


def test_a_need_that_the_environment_lacks_is_left_out():
    assert graph_of({"api": ["cache"]}).needs("api") == []
