"""How long the package takes to start, against `import tilelang`.

Usage, from the repository's root: python -m benchmarks.start_up

Times are processor time of a new process, the least of three tries. The exit status is 1 if `--help` is too slow.
"""

from __future__ import annotations

import resource
import subprocess
import sys

HELP_AT_MOST = 0.1


def seconds(*arguments: str) -> float:
    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(3))


def main() -> int:
    times = {f"import {name}": seconds("-c", f"import {name}") for name in ("tilelang", "tilelang_pto.sim")}
    times["tilelang-pto --help"] = seconds("-m", "tilelang_pto", "--help")
    for name, time in times.items():
        print(f"{name:<24} {time:5.2f} s {time / times['import tilelang']:6.3f}")
    return int(times["tilelang-pto --help"] > HELP_AT_MOST * times["import tilelang"])


if __name__ == "__main__":
    sys.exit(main())
