"""Times the simulator on the flash attention example, and sets its vector cycles beside TileLang's hand-written ones.

Usage, from the repository's root: python -m benchmarks.attention [--length N] [--against FOLDER]

FOLDER is examples/ascend/flash_attention of TileLang's source. Times are processor time, and leave compiling out.
"""

from __future__ import annotations

import argparse
import resource
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tilelang
import torch

import tilelang_pto

HEAD = 128
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "flash_attention.py"))
FAST_MATH = {"tl.enable_fast_math": True}


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def speed(length: int) -> None:
    func = EXAMPLE["flash_attention"](length, HEAD, causal=False)
    kernel = tilelang.compile(func, out_idx=[-1], target="ascend", execution_backend="sim")
    inputs = EXAMPLE["inputs"](length, HEAD)
    q, k, v = torch.from_numpy(inputs.astype(np.float32))[:, None, None]
    theirs = min(seconds(lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v)) for _ in range(3))
    ours = seconds(lambda: kernel(*inputs))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"simulator {ours:.2f} s, torch {theirs:.3f} s: {ours / theirs:.0f} times, in {peak:.2f} GiB")


def modelled(func: Any, length: int, output: str) -> tuple[int, float]:
    """A vector core's cycles and the kernel's microseconds. A block takes 128 queries against all the keys."""
    q, k, v = EXAMPLE["inputs"](length, HEAD)
    q = q[: int(func.buffer_map[func.params[0]].shape[0])]
    with tilelang_pto.options(output=output), tilelang.transform.PassContext(config=FAST_MATH):
        report = tilelang_pto.simulate(func, q, k, v, np.zeros(q.shape, np.float32), timing=True)
    return int(report.vf_cycles), report.times[0].kernel_us


def compare(length: int, folder: Path) -> None:
    hand_written = runpy.run_path(str(folder / "core.py"))["flash_attention_fwd"](128, length, out_dtype="float32")
    theirs, their_us = modelled(hand_written, length, "ptodsl")
    for output in ("ptodsl", "ascendc"):
        ours, our_us = modelled(EXAMPLE["flash_attention"](length, HEAD, causal=False, overlap=True), length, output)
        print(f"{output}: {ours} vector cycles against {theirs} hand-written: {ours / theirs:.2f} times")
        print(f"{output}: {our_us:.1f} us against {their_us:.1f} hand-written: {our_us / their_us:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--against", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.against:
        compare(args.length, args.against)
    else:
        speed(args.length)


if __name__ == "__main__":
    main()
