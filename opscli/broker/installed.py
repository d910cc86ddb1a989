"""Notices when the code on disk is no longer the code that a supervisor loaded."""

import os
import sys

from opscli.broker.address import PACKAGE


class InstalledCode:
    """Make it before loading the program, so that a change during the load counts."""

    def __init__(self) -> None:
        # An installer adds and removes entries of site-packages, which moves that folder's time.
        libraries = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
        sources = [
            os.path.join(folder, name)
            for folder, _, names in os.walk(PACKAGE)
            for name in names
            if name.endswith((".py", ".toml"))
        ]
        self._paths = [os.fsencode(each) for each in (sys.executable, *libraries, *sources)]
        self._seen = self._times()

    def changed(self) -> bool:
        try:
            return self._times() != self._seen
        except OSError:
            return True

    def _times(self) -> list[int]:
        # Unlike the modification time, this one cannot be put back by `cp -p` or an unpacker.
        return [os.stat(each).st_ctime_ns for each in self._paths]
