"""Fuzz the compiler: compare simulated code with the reference and stock TileLang on random kernels."""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

from tests.fuzz.campaign import run_batch
from tests.fuzz.oracle import FAULTS, judge

BATCH = 50
LEAST_COMPILED = 0.99


def replay(paths, lowered):
    failed = False
    for path in paths:
        verdict, _ = judge(path.read_text(), lowered=lowered)
        print(f"{path}: {verdict.kind} {verdict.detail}", flush=True)
        failed |= verdict.kind in FAULTS
    return failed


def fuzz(options):
    sizes = [min(BATCH, options.count - done) for done in range(0, options.count, BATCH)]
    seeds = [f"{options.seed}/{number}" for number in range(len(sizes))]
    settings = {"shrink_seconds": options.shrink, "quick": options.quick, "lowered": options.lowered}
    run = functools.partial(run_batch, folder=options.out, **settings)
    counts, signatures, stock = (collections.Counter() for _ in range(3))
    with contextlib.ExitStack() as stack:
        pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) if options.jobs > 1 else None
        batches = (stack.enter_context(pool).map if pool else map)(run, seeds, sizes)
        for found, groups, compared in tqdm(batches, total=len(sizes), unit="batch", disable=None):
            counts.update(found)
            signatures.update(groups)
            stock.update(compared)
    for name, number in signatures.most_common():
        print(f"{number:5}  {options.out / name}")
    print(f"{options.count} kernels: " + ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "slow", *FAULTS)))
    print(f"{counts['inexact']} more were left out, because the order of a float sum would change their results")
    print("compared with stock TileLang: " + (", ".join(f"{n} {what}" for what, n in sorted(stock.items())) or "none"))
    spare = (1 - LEAST_COMPILED) * options.count
    return counts["passed"] + min(counts["refused"] + counts["slow"], spare) < options.count


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="judge these saved kernels instead of generating any")
    parser.add_argument("--count", type=int, default=500, help="how many kernels to judge (default: 500)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--shrink", type=float, default=60, metavar="SECONDS", help="for each new fault; 0 for none")
    parser.add_argument("--quick", action="store_true", help="compile each kernel in one of its four settings")
    parser.add_argument("--lowered", action="store_true", help="also compare the AscendC output with the VMI one")
    parser.add_argument("--out", type=Path, default=Path("fuzz-faults"), help="gets a folder for each kind of fault")
    options = parser.parse_args()
    return int(replay(options.files, options.lowered) if options.files else fuzz(options))


if __name__ == "__main__":
    sys.exit(main())
