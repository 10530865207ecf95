"""How compile time grows with the number of regions in a kernel.

Usage, from the repository's root: python -m benchmarks.scaling

Times are processor time, the least of two tries. The exit status is 1 if a ratio is over its limit.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import tilelang_pto
from tests.plugin.long_kernels import pairs, regions

#: A kernel factory, two sizes, and how many times longer the larger may take.
MEASURES = [(regions, 10, 40, 5), (pairs, 3, 10, 4), (pairs, 10, 30, 5)]


def seconds(make: Callable[[int], Any], count: int) -> float:
    def once() -> float:
        kernel, start = make(count), time.process_time()
        tilelang_pto.emit(kernel)
        return time.process_time() - start

    return min(once(), once())


def main() -> int:
    too_slow = False
    for make, few, many, limit in MEASURES:
        short, long = seconds(make, few), seconds(make, many)
        print(f"{make.__name__:<8} {few:2}: {short:5.2f} s  {many:2}: {long:5.2f} s  {long / short:4.1f} times")
        too_slow |= long > limit * short
    return int(too_slow)


if __name__ == "__main__":
    sys.exit(main())
