"""A schedule as steps for a dry run, and as sentences for --explain."""

from collections.abc import Iterator, Sequence

from opscli.deploy.deployment import Deployment, Site, Stage
from opscli.deploy.order import Order
from opscli.deploy.schedule import Schedule
from opscli.safety.plan import Explanation, Step
from opscli.wording import counted, listed, shortened

NOT_REVERSED = "Migrations are not reversed"


def steps_of(order: Order, schedule: Schedule) -> Iterator[Step]:
    deployment, release = order.deployment, schedule.release
    name = deployment.name
    yield Step(
        f"Reach and lock {listed(deployment.host_names)}", name, "write", "one change at a time"
    )
    if (needs := order.needs) and schedule.action == "deploy":
        yield Step(f"Check {listed(needs)}", name, "read", f"{name} needs {_them(needs)}")
    for site in schedule.uploads:
        yield Step(f"Upload and verify {release} in {site.path}", site.name, "write")
    for site in schedule.uploads:
        if site.hooks["prepare"]:
            yield Step(f"Prepare: {_hooks(site, 'prepare')}", site.name, "write")
    if schedule.migrates:
        site = deployment.migrator
        summary = f"Migrate once: {_hooks(site, 'migrate')}. {NOT_REVERSED}"
        yield Step(summary, site.name, "write", "before any host switches")
    for wave in schedule.waves:
        for site in wave.sites:
            yield Step(_move(site, release), site.name, "write", wave.name)
    if schedule.waves:
        yield Step("Check that every host is still healthy", name, "read", "also after each wave")
    yield Step(f"Keep {counted(deployment.settings.keep, 'release')}, and unlock", name, "write")


def explanation_of(order: Order, schedule: Schedule) -> Explanation:
    deployment = order.deployment
    affects = [*deployment.service_names, *deployment.host_names, *deployment.dependents]
    return Explanation([*_cast(order), *_course(deployment, schedule)], affects)


def failure_headline(action: str, name: str, release: str, result: str) -> str:
    ending = {"rolled_back": "failed, and was rolled back", "unknown": "has an unknown outcome"}
    return f"The {action} of {name} {release} {ending.get(result, result)}."


def last_lines(lines: Sequence[str]) -> list[str]:
    kept = [shortened(line, 300) for line in lines[-15:]]
    while sum(map(len, kept)) > 1400:
        del kept[0]
    return kept


def _cast(order: Order) -> Iterator[str]:
    deployment = order.deployment
    for service in deployment.services:
        hosts = [site.name for site in deployment.sites if service in site.services]
        shares = "" if service is deployment.service else f" from {deployment.name}'s release"
        needs = f" and needs {listed(service.needs)}" if service.needs else ""
        yield f"{service.name} runs on {listed(hosts) or 'skipped hosts only'}{shares}{needs}."
    if deployment.skipped:
        yield f"{listed(deployment.skipped)} will be skipped, and left as found."
    if order.needs and order.action == "deploy":
        yield f"Nothing starts unless {listed(order.needs)} can be shown healthy."
    elif order.needs:
        yield f"A failure of {listed(order.needs)} does not block the rollback."
    if order.ignored:
        yield f"The health of {listed(order.ignored)} is ignored."


def _course(deployment: Deployment, schedule: Schedule) -> Iterator[str]:
    release = schedule.release
    if schedule.uploads:
        site = schedule.uploads[0]
        prepared = f", then prepared with {_hooks(site, 'prepare')}" * bool(site.hooks["prepare"])
        hosts = listed(each.name for each in schedule.uploads)
        yield f"Before any switch, {release} is uploaded to {hosts} and verified{prepared}."
    if schedule.migrates:
        site = deployment.migrator
        yield f"{_hooks(site, 'migrate')} then runs once, on {site.name}."
    for number, wave in enumerate(schedule.waves[:8]):
        hosts = listed(site.name for site in wave.sites)
        services = dict.fromkeys(each for site in wave.sites for each in site.services)
        settle = max(service.settle for service in services)
        drained = "drain, " if wave.sites[0].hooks["drain"] else ""
        following = schedule.waves[number + 1 : number + 2]
        before = f" before {following[0].sites[0].name} is touched" if following else ""
        yield (
            f"{wave.name.capitalize()}, {hosts}: {drained}switch to {release} and restart "
            f"{', then '.join(service.name for service in services)}, which must "
            f"{f'stay healthy for {settle}' if settle else 'be healthy'}{before}."
        )
    if rest := schedule.waves[8:]:
        yield f"{listed(site.name for wave in rest for site in wave.sites)} follow likewise."
    if not schedule.waves:
        yield f"Every host already serves {release} and is healthy, so none is restarted."
    else:
        yield "Hosts that have moved are checked again after each wave."
        yield "A failure halts it, and every switched host returns to its last good release."
    if deployment.settings.migrate:
        yield f"{NOT_REVERSED}: the older release must work with the migrated database."
    if dependents := deployment.dependents:
        yield f"{deployment.name} is needed by {listed(dependents)}, which will not be restarted."


def _move(site: Site, release: str) -> str:
    parts = [f"drain ({_hooks(site, 'drain')})"] * bool(site.hooks["drain"])
    parts.append(f"switch to {release}")
    parts += [
        f"restart {each.name} and watch its health for {each.settle}" for each in site.services
    ]
    parts += [f"undrain ({_hooks(site, 'undrain')})"] * bool(site.hooks["undrain"])
    text = ", ".join(parts)
    return text[0].upper() + text[1:]


def _hooks(site: Site, stage: Stage) -> str:
    return "; ".join(shortened(hook, 200) for hook in site.hooks[stage])


def _them(names: list[str]) -> str:
    return "it" if len(names) == 1 else "them"
