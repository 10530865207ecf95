"""Holds barriers against the simulator, which finds hazards by its own method: it runs the code."""

import re

import numpy as np

from barriers.regions import SIZE
from tilelang_pto import sim
from tilelang_pto.plugin import build


def region_arguments(count=200):
    """Arguments for `regions.kernel`. The indices repeat, so that run-time addresses collide."""
    rng = np.random.default_rng(0)
    floats, integers = rng.uniform(0.5, 1.0, (3, SIZE)).astype(np.float32), np.tile(np.int32([3, 1, 1, 9]), 16)
    return [floats, integers, np.zeros_like(floats), np.zeros_like(integers), count]


def inserted(built):
    """The lines of the text with a barrier that the author did not write, and those barriers."""
    return {
        number: found
        for number, line in enumerate(built.source.splitlines(), 1)
        if (found := re.fullmatch(r'( *)pto\.mem_bar\("(\w+)"\)', line))
        and "mem_bar" not in built.source_lines[number].text
    }


def placed(built):
    """Each inserted barrier as `(kind, depth of nesting in its vector function)`."""
    (scope,) = re.findall(r"( *)with pto\.vecscope", built.source)
    return [(found[2], (len(found[1]) - len(scope)) // 2 - 1) for found in inserted(built).values()]


def hazards(built, text, arguments):
    (launch,) = built.launches(*(np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments))
    return sim.run_source(text, launch.args, launch.grid, hazards="list").hazards


def idle(built, arguments):
    """The inserted barriers that the simulator does not miss, by line."""
    lines = built.source.splitlines()
    return [
        number
        for number, found in inserted(built).items()
        if not hazards(built, "\n".join([*lines[: number - 1], f"{found[1]}pass", *lines[number:]]), arguments)
    ]


def check_barriers(func, arguments, *, exact):
    """None is missing and, if `exact`, none is idle."""
    built = build(func)
    assert not hazards(built, built.source, arguments), built.source
    if exact:
        assert not idle(built, arguments), built.source
    return built
