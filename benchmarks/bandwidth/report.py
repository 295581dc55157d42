"""Summarises the rows that bandwidth.run wrote, and plots them if matplotlib is installed.

    python -m bandwidth.report rows.jsonl --plot bandwidth.png --geomean 0.85 --worst 0.6

Exits 1 if one of our points failed or is wrong, or those that move over 200 MB miss a bound.
"""

import argparse
import json
import statistics
import sys
from itertools import product
from typing import Any

Row = dict[str, Any]

LARGE_BYTES = 200e6
LARGEST_ERROR = 0.01
DIPS_SHOWN = 12
CLEAR_LOSS = 0.95


def share(row: Row) -> float:
    return row["bytes"] / row["gpu_ms"] / 1e6 / row["copy_gb_s"]


def job_of(row: Row) -> str:
    return row["pattern"] + " with backward" * row["train"]


def name_of(row: Row) -> str:
    return f"{job_of(row)}, {row['dtype']}, {row['rows']} x {row['width']}"


def distinct(rows: list[Row], field: str) -> list[Any]:
    return sorted({row[field] for row in rows})


def print_table(large: list[Row]) -> None:
    backends = distinct(large, "backend")
    print(f"{'geomean and worst':32}", *(f"{name:>12}" for name in backends))
    for job in [*sorted(set(map(job_of, large))), "all"]:
        chosen = [row for row in large if job in ("all", job_of(row))]
        columns = [[share(row) for row in chosen if row["backend"] == name] for name in backends]
        cells = [
            f"{statistics.geometric_mean(shares):7.0%}{min(shares):5.0%}" if shares else " " * 12
            for shares in columns
        ]
        print(f"{job:32}", *cells)


def print_ratios(rows: list[Row], ours: str) -> None:
    """Against each other backend, point by point."""
    our_ms = {name_of(row): row["gpu_ms"] for row in rows if row["backend"] == ours}
    groups: dict[str, dict[str, float]] = {}
    for row in rows:
        if row["backend"] != ours and (name := name_of(row)) in our_ms:
            title = f"{'large' if row['bytes'] > LARGE_BYTES else 'small'} points against"
            groups.setdefault(f"{title} {row['backend']}", {})[name] = row["gpu_ms"] / our_ms[name]
    for title, ratios in sorted(groups.items()):
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"{len(ratios)} {title}: geomean {statistics.geometric_mean(ratios.values()):.2f}x, "
            f"{sum(ratio < CLEAR_LOSS for ratio in ratios.values())} under {CLEAR_LOSS}, "
            f"worst {ratios[worst]:.2f}x at {worst}"
        )


def plot(rows: list[Row], path: str) -> None:
    from matplotlib.figure import Figure

    jobs = sorted(set(map(job_of, rows)))
    figure = Figure(figsize=(14, 2.4 * -(-len(jobs) // 4) + 0.6), layout="constrained")
    kinds = product(enumerate(distinct(rows, "backend")), distinct(rows, "dtype"), (True, False))
    panels = [figure.add_subplot(-(-len(jobs) // 4), 4, i + 1) for i in range(len(jobs))]
    for (color, backend), dtype, is_large in kinds:
        for job, panel in zip(jobs, panels, strict=True):
            line = sorted(
                (row["width"], 100 * share(row))
                for row in rows
                if (job_of(row), row["backend"], row["dtype"]) == (job, backend, dtype)
                and (row["bytes"] > LARGE_BYTES) == is_large
            )
            panel.semilogx(
                [width for width, _ in line],
                [percent for _, percent in line],
                ".-" if dtype == "bfloat16" else ".--",
                base=2,
                color=f"C{color}",
                alpha=1 if is_large else 0.3,
                label=f"{backend}, {dtype}, {'many' if is_large else 'few'} rows",
            )
            panel.set(title=job, ylim=(0, 115))
    figure.supylabel("% of copy bandwidth, by width")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=80)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows")
    parser.add_argument("--ours", default="fusewire")
    parser.add_argument("--plot", help="the image to write")
    parser.add_argument("--geomean", type=float, default=0.0)
    parser.add_argument("--worst", type=float, default=0.0)
    args = parser.parse_args()

    with open(args.rows) as lines:
        rows = list(map(json.loads, lines))
    broken = [row for row in rows if "failed" in row or not row["error"] <= LARGEST_ERROR]
    for row in broken:
        print(f"{row['backend']}: {name_of(row)}: {row.get('failed') or row['error']}")
    timed = [row for row in rows if row.get("gpu_ms")]
    large = [row for row in timed if row["bytes"] > LARGE_BYTES]
    print_table(large)
    print_ratios(timed, args.ours)
    ours = sorted((row for row in large if row["backend"] == args.ours), key=share)
    for row in ours[:DIPS_SHOWN]:
        print(f"{share(row):4.0%}  {name_of(row)}")
    if args.plot:
        plot(timed, args.plot)
    if not ours or any(row["backend"] == args.ours for row in broken):
        return 1
    mean = statistics.geometric_mean(map(share, ours))
    return int(mean < args.geomean or share(ours[0]) < args.worst)


if __name__ == "__main__":
    sys.exit(main())
