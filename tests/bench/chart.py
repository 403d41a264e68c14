"""Draws docs/performance.svg from the table of peers in docs/performance.md, so that the figures are written once."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parents[2] / "docs"
OURS, THEIRS = "#1a7f64", "#7b8591"


def read_comparisons():
    section = (DOCS / "performance.md").read_text().split("## Against other libraries")[1].split("\n## ")[0]
    for line in re.findall(r"^\| `.*", section, re.MULTILINE):
        workload, device, peer, theirs, ours, *_ = (cell.strip() for cell in line.replace("`", "").split("|")[1:])
        label = f"{workload.split(',')[0]} on {device}\nagainst {peer.split(',')[0]}"
        yield label, float(theirs.replace(",", "")), float(ours.replace(",", ""))


def main():
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tmd", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    for label, theirs, ours in read_comparisons():
        axes.plot([ours, theirs], [label, label], color="#d0d5db", linewidth=2)
        dots = [axes.plot(time, label, "o", color=colour)[0] for time, colour in ((ours, OURS), (theirs, THEIRS))]
        factor = f"{theirs / ours:,.0f} times as fast"
        axes.annotate(factor, ((ours * theirs) ** 0.5, label), (0, 4), textcoords="offset points", ha="center")
    figure.legend(dots, ["tmd", "the other library"], frameon=False, loc="outside upper right", ncols=2)
    axes.set(xscale="log", xlabel="Milliseconds for one training epoch")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(y=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
