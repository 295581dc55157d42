"""Fits the cost model's factors to measured kernels. Only `measure` needs a GPU.

python fit_costs.py measure samples.json suites/memory_bound.py suites/matmuls.py
python fit_costs.py fit samples.json --factors library_
"""

import argparse
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusewire import _core

Factors = dict[str, float]
STEPS = (1.2, 1.07, 1.02)
# A factor moves only if that lowers the error by this share, so noise leaves it alone.
LEAST_GAIN = 0.002


def measure(file: Path, suites: list[str], only: str | None) -> None:
    import torch

    import cost_samples
    from workload import choose

    if not torch.cuda.is_available():
        raise ValueError("measuring needs a GPU")
    entries = choose(suites, only) if suites else []
    samples = list(cost_samples.library_samples())
    samples += [sample for entry in entries for sample in cost_samples.kernel_samples(entry)]
    gpu = _core.Target.of_gpu(0)
    target = [gpu.architecture, gpu.sms, gpu.bytes_per_ns, 2 * gpu.cache_bytes]
    file.write_text(json.dumps({"target": target, "samples": samples}))


def ratios_for(gpu: _core.Target, samples: list[Any]) -> Callable[[Factors], list[float]]:
    """Gives a function from factors to each sample's estimate over its measured time."""
    programs = {each["program"]: _core.Program.read(each["program"]) for each in samples}

    def ratios(factors: Factors) -> list[float]:
        times = {text: program.estimates(gpu, factors) for text, program in programs.items()}
        return [sum(times[s["program"]][node] for node in s["nodes"]) / s["ns"] for s in samples]

    return ratios


def fitted(factors: Factors, free: list[str], ratios: Callable[[Factors], list[float]]) -> Factors:
    """Minimises the squared logarithms of the ratios, by coordinate descent."""

    def error(trial: Factors) -> float:
        return statistics.fmean(math.log(ratio) ** 2 for ratio in ratios(trial))

    least = error(factors)
    for step in STEPS:
        before = None
        while factors != before:
            before = factors
            for name, change in ((name, change) for name in free for change in (step, 1 / step)):
                trial = factors | {name: factors[name] * change}
                if (found := error(trial)) < least * (1 - LEAST_GAIN):
                    factors, least = trial, found
    return factors


def fit(file: Path, pattern: str) -> None:
    record = json.loads(file.read_text())
    gpu, samples = _core.Target.gpu(*record["target"]), record["samples"]
    ratios, present = ratios_for(gpu, samples), gpu.factors()
    better = fitted(present, [name for name in present if re.search(pattern, name)], ratios)
    groups = defaultdict(list)
    print(f"{'measured us':>12} {'estimate/measured':>18} {'fitted':>7}")
    for sample, now, then in zip(samples, ratios(present), ratios(better), strict=True):
        print(f"{sample['ns'] / 1e3:12.1f} {now:18.2f} {then:7.2f}  {sample['name']}")
        groups[sample["group"]].append((now, then))
    for group, pairs in groups.items():
        spans = (f"{min(each):.2f} to {max(each):.2f}" for each in zip(*pairs, strict=True))
        print(f"{group}: {len(pairs)} samples,", ", fitted ".join(spans))
    for name in present:
        if better[name] != present[name]:
            print(f"{name} = {better[name]:.3g}  (now {present[name]:.3g})")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("file", type=Path, help="the samples, as JSON")
    parser.add_argument("suites", nargs="*", help="modules whose generated kernels are measured")
    parser.add_argument("--only", help="workload names, comma-separated")
    parser.add_argument("--factors", default="", help="a regular expression for those to fit")
    args = parser.parse_args()
    try:
        if args.action == "measure":
            measure(args.file, args.suites, args.only)
        else:
            fit(args.file, args.factors)
    except (OSError, ValueError, re.error) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
