"""Draws docs/speed.svg from the first table of docs/performance.md that has a Ratio."""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"


def read_rows() -> list[dict[str, str]]:
    lines = dropwhile(lambda line: "| Ratio |" not in line, (_DOCS / "performance.md").read_text("utf-8").splitlines())
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in takewhile(bool, lines))
    return [dict(zip(header, row, strict=True)) for row in rows]


def main() -> None:
    rows = read_rows()
    figure = Figure((8, 0.5 * len(rows) + 0.8), layout="constrained")
    axes, ratios = figure.subplots(), [float(row["Ratio"]) for row in rows]
    for shift, lengths, colour, labels in (
        (-0.2, ratios, "#1f6feb", [f"Earful, {row['Earful']}x real time" for row in rows]),
        (0.2, [1] * len(rows), "#afb8c1", [f"{row['Peer']}, {row['Its speed']}x" for row in rows]),
    ):
        bars = axes.barh([place + shift for place in range(len(rows))], lengths, 0.38, color=colour)
        axes.bar_label(bars, labels, padding=4, fontsize=8)
    axes.set_yticks(range(len(rows)), [f"{row['Model']}, {row['Processor']}" for row in rows], fontsize=9)
    axes.set(xlim=(0, 1.35 * max(ratios)), xlabel="Times the peer's speed, on the same two cores")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "earful"}):
        figure.savefig(_DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
