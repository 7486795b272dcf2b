"""Times two ways of doing one job, in turns, and checks that they agree."""

import statistics
import time
from dataclasses import dataclass


@dataclass
class Row:
    work: str
    ours: float
    theirs: float
    unit: str = "ms"
    most: float | None = None
    """The target: the highest that `ours / theirs` may be."""

    @property
    def ratio(self):
        return self.ours / self.theirs

    @property
    def verdict(self):
        if self.most is None:
            return ""
        return f"≤ {self.most:.3g}: {'met' if self.ratio <= self.most else 'MISSED'}"


def race(work, ours, theirs, *, rounds=31, most=None):
    """Medians. The first round only warms up, and the sides take turns at going first."""
    times = {ours: [], theirs: []}
    for turn in range(rounds + 1):
        answers = {}
        for side in (ours, theirs)[:: -1 if turn % 2 else 1]:
            began = time.perf_counter()
            answers[side] = side()
            times[side].append((time.perf_counter() - began) * 1000)
        if answers[ours] != answers[theirs]:
            raise AssertionError(f"{work}: {answers[ours]!r:.300} != {answers[theirs]!r:.300}")
    return Row(work, *(statistics.median(times[side][1:]) for side in (ours, theirs)), most=most)


def geometric_mean(rows, most=None):
    means = (
        statistics.geometric_mean(getattr(row, side) for row in rows) for side in ("ours", "theirs")
    )
    return Row("geometric mean", *means, most=most)


def table(title, sides, rows):
    cells = [
        (
            row.work,
            *(f"{rounded(value)} {row.unit}" for value in (row.ours, row.theirs)),
            f"{row.ratio:.2f}",
            row.verdict,
        )
        for row in rows
    ]
    return markdown(title, ("Work", *sides, "Ratio", "Target"), cells)


def markdown(title, headings, rows):
    rule = ["---", *["--:"] * (len(headings) - 1)]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (headings, rule, *rows)]
    return f"### {title}\n\n{''.join(lines)}"


def rounded(value):
    return f"{float(f'{value:.3g}'):g}"
