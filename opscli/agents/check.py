def stale_installations(access, snapshot):  # type: ignore
    return []


def findings(access):  # type: ignore
    return []
