"""What opscli promises, beside what was measured."""


class Targets:
    def __init__(self):
        self._rows = []

    def faster(self, work, times, ours, peer, least):
        ratio = times[peer] / times[ours]
        self._add(
            f"{work}: {ours} against {peer}",
            f"{ratio:.2f}x as fast",
            f">= {least}x",
            ratio >= least,
        )

    def within(self, work, times, ours, peer, most):
        ratio = times[ours] / times[peer]
        self._add(
            f"{work}: {ours} against {peer}", f"{ratio:.2f}x the time", f"<= {most}x", ratio <= most
        )

    def at_most(self, work, amount, most, unit):
        self._add(work, f"{amount:,.0f} {unit}", f"<= {most:,.0f} {unit}", amount <= most)

    def _add(self, work, measured, target, met):
        self._rows.append((work, measured, target, "met" if met else "MISSED"))

    def show(self):
        if self._rows:
            print("\n| Work | Measured | Target | |\n|---|---|---|---|")
        for row in self._rows:
            print(f"| {' | '.join(row)} |")
