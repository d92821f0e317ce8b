"""Draw tenfuse's lead from the files that `python -m benchmarks speed --json` writes.

    python -m benchmarks.chart models.json chains.json --output docs/speed.png

Needs the extra `chart`.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from benchmarks.engines import PEERS
from benchmarks.race import speedup


def leads(path: Path) -> dict[str, float]:
    """Over the fastest peer, for each workload that tenfuse and a peer ran."""
    found = {}
    for race in json.loads(path.read_text(encoding="utf-8"))["races"]:
        times = {name: x["seconds"] for name, x in race["entries"].items() if x["seconds"]}
        if "tenfuse" in times and (peers := times.keys() & set(PEERS)):
            found[race["workload"]] = min(speedup(times["tenfuse"], times[x]) for x in peers)
    return found


def main() -> None:
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--output", required=True, type=Path)
    arguments = parser.parse_args()
    figure = Figure(figsize=(5 * len(arguments.results), 3.8), layout="constrained")
    panels = figure.subplots(1, len(arguments.results), squeeze=False)[0]
    for panel, path in zip(panels, arguments.results, strict=True):
        ratios = leads(path)
        panel.bar_label(panel.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=3)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=path.stem, xlabel="speed over the fastest peer")
        panel.margins(x=0.12)
        panel.invert_yaxis()
    figure.savefig(arguments.output, dpi=90)


if __name__ == "__main__":
    main()
