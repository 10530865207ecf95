"""Loops that TileLang compiles by itself: on the kernel's scalar unit, and in `T.SimtVF`.

There TileLang's simplifier decides what an overflow or `x - x` gives, so these loops have neither.
"""

import contextlib

from tests.fuzz.draft import VALUES, Name
from tests.fuzz.expressions import NAN_TESTS


def _buffer(k, size, dtype, avoid=None):
    usable = [b for b in k.visible if b.data in VALUES and b.dtype == dtype and b.shape[-1] >= size and b is not avoid]
    if usable and not k.chance(25):
        return k.pick(usable[::-1])
    return k.new_shared((size,), dtype, k.pick(("wild", "tame")))


def _element(k, buffer, counter):
    rows = [str(k.pick((0, size - 1))) for size in buffer.shape[:-1]]
    index = k.pick((counter.text, counter.text, f"{counter.extent - 1} - {counter.text}"))
    return f"{buffer.name}[{', '.join([*rows, index])}]"


def loop(k):
    simt = k.chance(60)
    counter = Name(k.fresh("i"), "int32", k.columns if simt else min(k.columns, 8))
    dtype = k.pick(("float32", "float32", "int32"))
    target = _buffer(k, counter.extent, dtype)
    target.written = True
    place = _element(k, target, counter)

    def load(dtype):
        return _element(k, _buffer(k, counter.extent, dtype, avoid=target), counter)

    with contextlib.ExitStack() as blocks:
        if simt:
            blocks.enter_context(k.block(f"with T.SimtVF(threads={k.pick((64, 32, 128))}):"))
        blocks.enter_context(k.block(f"for {counter.text} in T.{'Parallel' if simt else 'serial'}({counter.extent}):"))
        test = k.pick(NAN_TESTS).format(load("float32"))
        value = f"{place} {k.pick('+*' if dtype == 'float32' else '^&')} {load(dtype)}"
        form = k.pick(("select", "branch", "variable"))
        if form == "select":
            k.write(f"{place} = T.if_then_else({test}, {value}, {place})")
        elif form == "branch":
            k.write(f"if {test}:", f"    {place} = {value}")
        else:
            name = k.fresh("v")
            k.write(f'{name} = T.alloc_var("{dtype}")', f"if {test}:", f"    {name} = {value}", f"{place} = {name}")
