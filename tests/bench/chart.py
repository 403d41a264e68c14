"""Draws the charts of docs/performance.md from its tables, so that the figures are written once."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parents[2] / "docs"
GREEN, PALE_GREEN, GREY = "#1a7f64", "#8cc7b5", "#7b8591"


def read_table(heading):
    """The section's table, headings first."""
    section = (DOCS / "performance.md").read_text().split(f"## {heading}")[1].split("\n## ")[0]
    return [line.split(" | ") for line in re.findall(r"^\| (.*) \|$", section.replace("`", ""), re.MULTILINE)]


def draw_peers(figure, axes):
    for workload, device, peer, *times in read_table("Against other libraries")[1:]:
        label = f"{workload.split(',')[0]} on {device}\nagainst {peer.split(',')[0]}"
        theirs, ours = (float(time.replace(",", "")) for time in times[:2])
        axes.plot([ours, theirs], [label, label], color="#d0d5db", linewidth=2)
        dots = [axes.plot(time, label, "o", color=colour)[0] for time, colour in ((ours, GREEN), (theirs, GREY))]
        factor = f"{theirs / ours:,.{int(theirs < 10 * ours)}f} times as fast"
        axes.annotate(factor, ((ours * theirs) ** 0.5, label), (0, 4), textcoords="offset points", ha="center")
    figure.legend(dots, ["tmd", "the other library"], frameon=False, loc="outside upper right", ncols=2)
    axes.set(xscale="log", xlabel="Milliseconds for one training epoch")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(y=0.1)


def draw_stages(figure, axes):
    (_, *commands), *stages = zip(*read_table("Where a command's time goes"), strict=True)
    ends = [0.0] * len(commands)
    for (stage, *cells), colour in zip(stages, (GREEN, PALE_GREEN, GREY), strict=True):
        bars = axes.barh(commands, list(map(float, cells)), 0.6, ends, color=colour, label=stage.removesuffix(", s"))
        ends = [bar.get_x() + bar.get_width() for bar in bars]
    figure.legend(frameon=False, loc="outside upper right", ncols=3)
    axes.set(xlabel="Seconds of tmctl train with no options, on one H100")


def main():
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tmd", "font.size": 9})
    for name, draw, height in ("performance.svg", draw_peers, 4.1), ("time.svg", draw_stages, 1.9):
        figure, axes = pyplot.subplots(figsize=(8, height), layout="constrained")
        draw(figure, axes)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(DOCS / name, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
