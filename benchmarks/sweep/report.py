"""Sorts the rows that race.py wrote for the sweep, worst first, and plots them.

    python -m sweep.report gpu.jsonl cpu.jsonl --plot sweep.png --worst 0.7

Exits 1 if one of our workloads failed, or a large one that is lowered misses the bound.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Groups = dict[tuple[str, str, str], list[tuple[float, str]]]  # By device, size and kind.

LOWERED, OTHERS = "lowered", "views, library calls and fallbacks"


def ratios_by_kind(rows: list[Row], gpu_metric: str) -> Groups:
    """Eager's time over ours. A later row replaces an earlier one."""
    latest = {("gpu_ms" in row, row["workload"], row["backend"]): row for row in rows}
    groups: Groups = {}
    for (is_gpu, name, backend), row in latest.items():
        eager = latest.get((is_gpu, name, "eager"), {})
        device, metric = ("GPU", gpu_metric) if is_gpu else ("CPU", "ms")
        if backend == "fusewire" and row.get(metric) and eager.get(metric):
            kind = LOWERED if row["kernels"] and not row["fallbacks"] else OTHERS
            ratio = eager[metric] / row[metric]
            groups.setdefault((device, row["suite"], kind), []).append((ratio, name))
    return {key: sorted(ratios) for key, ratios in sorted(groups.items())}


def plot(groups: Groups, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4), layout="constrained")
    panel = figure.add_subplot(
        xlabel="% of workloads, worst first", ylabel="Eager's time over ours"
    )
    for key, ratios in groups.items():
        shares = [100 * (place + 0.5) / len(ratios) for place in range(len(ratios))]
        style = "-" if LOWERED in key else ":"
        panel.semilogy(
            shares, [ratio for ratio, _ in ratios], style, label=f"{', '.join(key)} ({len(ratios)})"
        )
    panel.axhline(1, color="gray", linewidth=0.8)
    panel.yaxis.set_major_formatter("{x:g}")
    panel.legend()
    figure.savefig(path, dpi=80)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", type=Path)
    parser.add_argument("--metric", default="gpu_ms", choices=["ms", "gpu_ms"], help="on a GPU")
    parser.add_argument("--shown", type=int, default=20, help="how many of the worst to list")
    parser.add_argument("--plot", help="the image to write")
    parser.add_argument("--worst", type=float, default=0.0)
    args = parser.parse_args()

    rows = [json.loads(line) for path in args.rows for line in path.read_text().splitlines()]
    ran = {row["workload"] for row in rows if row["backend"] == "eager" and "ms" in row}
    failed = [row for row in rows if "failed" in row and row["workload"] in ran]
    for row in failed:
        print(f"{row['workload']}: {row['failed']}")
    groups = ratios_by_kind(rows, args.metric)
    for key, ratios in groups.items():
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        print(f"{', '.join(key)}: {len(ratios)} workloads, geomean {mean:.2f}")
        for ratio, name in ratios[: args.shown]:
            print(f"  {ratio:5.2f}  {name}")
    if args.plot:
        plot(groups, args.plot)
    is_slow = any(
        ratios[0][0] < args.worst for key, ratios in groups.items() if key[1:] == ("large", LOWERED)
    )
    return int(bool(failed) or is_slow)


if __name__ == "__main__":
    sys.exit(main())
