"""The steps of a `T.SimdVF` region: parallel loops, fragments, reductions, copies, views and tile operations."""

import contextlib
import math

import ml_dtypes
import numpy as np
from hypothesis import assume

from tests.fuzz import addresses, copies, statements
from tests.fuzz.addresses import window
from tests.fuzz.draft import FLOAT8, FLOATS, INTEGERS, Buffer
from tests.fuzz.expressions import condition, constant, convert, expression, hinted_cast, quotient
from tests.fuzz.statements import tile_shape


def allocate(k, shape, dtype):
    """A fragment or a UB buffer inside the region. The caller fills it, and then makes it visible."""
    kind = k.pick(("fragment", "fragment", "fragment", "shared"))
    buffer = Buffer(k.fresh(kind[0]), tuple(shape), dtype, written=True)
    k.write(f'{buffer.name} = T.alloc_{kind}({buffer.shape}, "{dtype}")')
    return buffer


def _each_element(k, buffer, value):
    with statements.parallel_loop(k, buffer.shape, whole=True) as counters:
        k.write(f"{buffer.name}[{', '.join(c.text for c in counters)}] = {value()}")


def temporary(k):
    buffer = allocate(k, tile_shape(k), k.any_dtype(storage=True))
    kind = k.weighted({"loop": 4, "copy": 2, "fill": 1})
    if kind == "loop":
        _each_element(k, buffer, lambda: expression(k, buffer.dtype))
    elif kind == "copy":
        k.write(f"T.copy({window(k, buffer.shape)[0]}, {buffer.name})")
    else:
        k.write(k.pick((f"T.clear({buffer.name})", f"T.fill({buffer.name}, {constant(k, buffer.dtype)})")))
    k.visible.append(buffer)
    k.unit(lambda: step(k))


def output(k, shape, dtype):
    """A UB buffer that is not loaded first, so the caller must write all of it."""
    buffer = k.new_shared(shape, dtype, data="", stem="y")
    buffer.written = True
    return buffer


def publish(k, buffers):
    """Copy temporaries to UB, so that a wrong value in one shows."""
    for buffer in buffers:
        if not buffer.data and not buffer.base and buffer not in k.shared and not k.chance(25):
            copy = output(k, buffer.shape, buffer.dtype) if k.depth == 1 else None
            k.write(f"T.copy({buffer.name}, {copy.name if copy else window(k, buffer.shape, writes=True)[0]})")


def _number(k, shape):
    """A window whose dtype has arithmetic."""
    fitting = [b.dtype for b in k.visible if b.shape == tuple(shape) and b.dtype in FLOATS + INTEGERS]
    return window(k, shape, fitting[-1] if fitting else k.any_dtype())


def _wider(k, dtype):
    return k.pick((dtype, dtype, "float32" if dtype in FLOATS else "uint32" if dtype[0] == "u" else "int32"))


def reduce(k):
    shape = tile_shape(k)
    source, buffer = _number(k, shape)
    assume(not buffer.storage.local)  # TileLang does not trace a reduction of, or into, a local array.
    dim = len(shape) - 1 - k.pick((0, 0, *range(len(shape))))
    kept = (*shape[:dim], *([1] if len(shape) == 1 or k.chance(15) else []), *shape[dim + 1 :])
    kinds = ["sum", "max", "min", "sum", "max", "absmax", "abssum"]
    kind = k.pick(kinds + ["bitor", "bitand", "bitxor"] * (buffer.dtype in INTEGERS))
    dtype = _wider(k, buffer.dtype)
    if k.chance(50):
        result = allocate(k, kept, dtype)
        k.write(f"T.reduce_{kind}({source}, {result.name}, dim={dim})")
        k.visible.append(result)
    else:
        target, owner = window(k, kept, dtype, writes=True, avoid=[buffer])
        assume(not owner.storage.local)
        k.write(
            f"T.reduce_{kind}({source}, {target}, dim={dim}{', clear=False' * (kind != 'abssum' and k.chance(40))})"
        )


def reducer(k):
    shape, dtype, name = statements.loop_shape(k), k.any_dtype(), k.fresh("acc")
    older = dtype in ("float32", "int32") and k.chance(30)
    kind = k.pick(["sum", "max", "min"] + ["bitor", "bitxor", "bitand"] * (dtype in INTEGERS and not older))
    dims = [dim for dim in range(len(shape)) if dim != len(shape) - 1 - k.pick((0, 0, 0, 1))] if shape[1:] else []
    kept = tuple(shape[dim] for dim in dims) or (1,)
    replication = ', replication="all"' * older
    k.write(f'{name} = T.alloc_reducer({kept}, "{dtype}", op="{kind}"{replication})')
    if older:
        k.write(f"T.clear({name})" if kind == "sum" else f"T.fill({name}, {constant(k, dtype)})")
    else:
        k.write(f"T.reducer_init({name}{f', {constant(k, dtype)}' if k.chance(30) else ''})")
    with contextlib.ExitStack() as blocks:
        if k.chance(15):
            blocks.enter_context(statements.serial_loop(k))
        counters = blocks.enter_context(statements.parallel_loop(k, shape))
        if k.chance(25):
            statements.store(k)
        if k.chance(30):
            blocks.enter_context(k.block(f"if {condition(k)}:"))
        place, value = f"{name}[{', '.join(counters[dim].text for dim in dims) or 0}]", expression(k, dtype)
        plain = f"{place} += {value}" if kind == "sum" else f"{place} = T.{kind}({place}, {value})"
        k.write(plain if older else f"T.reducer_update({place}, {value})")
    result = Buffer(name if older else k.fresh("f"), kept, dtype, written=True)
    if older:
        k.write(f"T.finalize_reducer({name})", f"T.copy({name}, {window(k, kept, dtype, writes=True)[0]})")
    else:
        k.write(f'{result.name} = T.alloc_fragment({kept}, "{dtype}")', f"T.finalize_reducer({name}, {result.name})")
        k.visible.append(result)


def scan_or_fill(k):
    shape = tile_shape(k)
    if k.chance(50):
        source, buffer = _number(k, shape)
        target = source if k.chance(50) else window(k, shape, buffer.dtype, writes=True, avoid=[buffer])[0]
        buffer.storage.written |= target == source
        k.write(f"T.cumsum({source}, {target}, dim={k.pick(range(len(shape))[::-1])}, reverse={k.chance(25)})")
        return
    target, buffer = window(k, shape, writes=True)
    k.write(f"T.fill({target}, {constant(k, buffer.dtype)})")


def view(k):
    """Another shape for some bytes, or for integers another dtype. A computed NaN has no defined bits to look at."""
    base = window(k, tile_shape(k))[1]
    size, dtype = math.prod(base.shape), base.dtype
    if dtype in INTEGERS and base.data and k.chance(60):
        bytes_ = size * np.dtype(dtype).itemsize
        dtype = k.pick([t for t in INTEGERS if bytes_ % np.dtype(t).itemsize == 0])
        size = bytes_ // np.dtype(dtype).itemsize
    last = k.pick([n for n in (size, 8, 32, 2, 16, 64, 3, k.rows) if size % n == 0])
    shape = (size,) if last == size else (size // last, last)
    alias = Buffer(k.fresh("w"), shape, dtype, base=base.storage)
    call = f"T.reshape({base.name}, {shape})" if dtype == base.dtype else f'T.view({base.name}, {shape}, "{dtype}")'
    k.write(f"{alias.name} = {call}")
    k.visible.append(alias)
    with statements.parallel_loop(k, shape):
        statements.body(k)


def tile_operation(k):
    shape = tile_shape(k)
    target, buffer = _number(k, shape)
    buffer.storage.written = True

    def operand():
        kind = k.pick(("tile", "tile", "same", "row", "column", "scalar"))
        if kind == "scalar":
            return constant(k, buffer.dtype)
        part = {"row": shape[-1:], "column": (*shape[:-1], 1)}.get(kind, shape)
        return target if kind == "same" else window(k, part, buffer.dtype, avoid=[buffer])[0]

    name = k.pick(("add", "sub", "mul", "maximum", "minimum", "fma", "select", "cast"))
    operands = [window(k, shape, {"select": "bool", "cast": None}.get(name, buffer.dtype), avoid=[buffer])[0]]
    operands += [operand() for _ in range({"fma": 2, "select": 2, "cast": 0}.get(name, 1))]
    k.write(f"tile.{name}({target}, {', '.join(operands)})")


def hand_written(k):
    """A few lines of `T.vmi` on whole, aligned registers."""
    dtype, size = k.pick(("float32", "int32")), 64 * k.pick((1, 2))
    source = k.pick([b for b in k.visible if b.data and b.dtype == dtype and b.shape[-1] >= size] or [None])
    source = source or k.new_shared((size,), dtype)
    target, value = k.pick((source, k.new_shared((size,), dtype))), k.fresh("r")
    target.written = True
    k.write(f"{value} = T.vmi.vload({source.name}, size={size})")
    mask = f"T.vmi.create_mask({k.pick((size, 5))}, size={size})"
    k.write(f"T.vmi.vstore(T.vmi.vadd({value}, {value}), {target.name}, mask={mask})")


_MATHS = {
    "T.exp({0})": "T.clamp({}, -8.0, 8.0)",
    "T.exp2({0})": "T.clamp({}, -8.0, 8.0)",
    **dict.fromkeys(("T.log({0})", "T.log2({0})", "T.log1p({0})", "T.sqrt({0})", "T.rsqrt({0})"), "T.abs({}) + 0.25"),
    **dict.fromkeys(
        ("T.sigmoid({0})", "T.tanh({0})", "T.erf({0})", "T.sin({0})", "T.cos({0})"), "T.clamp({}, -9.0, 9.0)"
    ),
    "T.pow({0}, {0})": "T.min(T.abs({}), 3.0) + 0.5",
    "{0} / (T.abs({0}) + T.cast(1, {0}.dtype))": "T.clamp({}, -64.0, 64.0)",
}


def tolerance(dtype, ulps=16):
    """(rtol, atol): `ulps` of float32, and one unit of a narrower result."""
    error = max(ulps * 2.0**-23, 2 * float(ml_dtypes.finfo(dtype).eps))
    return error, error / 4


def maths(k):
    """Functions that may be a few ulp off. Their results go to an output that nothing reads again."""
    dtype = k.pick(("float32",) * 3 + FLOATS)
    shape = tile_shape(k)
    result = k.new_shared(shape, dtype, "normal", "y")
    result.written, result.tolerance = True, tolerance(dtype)
    forms = [form for form in _MATHS if dtype != "bfloat16" or "pow" not in form]  # TileLang has no such power.
    form, name = k.pick(forms), k.fresh("s")

    def value():
        k.write(f"{name} = {convert(_MATHS[form].format(expression(k, 'float32', 1)), 'float32', dtype)}")
        return form.format(name)

    _each_element(k, result, value)


def rounding(k):
    """A division or a cast by itself, so that each bit of its result shows, on operands of every exponent."""
    shape, before = tile_shape(k), (k.data, k.visible)
    k.data, k.visible = "patterns", []
    if k.chance(50):
        result = k.new_shared(shape, k.pick(FLOATS[:1] * 2 + FLOATS), "normal", "quotient")
        _each_element(k, result, lambda: quotient(k, result.dtype, expression(k, result.dtype, 0)))
    else:
        result = k.new_shared(shape, k.pick(FLOAT8 + FLOATS[1:]), "normal", "y")
        _each_element(k, result, lambda: hinted_cast(k, result.dtype, 0))
    result.written = True
    k.data, k.visible = before


def steps(k, percent=40):
    before = list(k.visible)
    k.repeat(lambda: step(k), percent, 5)
    publish(k, [b for b in k.visible if b not in before])


def step(k):
    roomy = k.depth < 3
    choices = {
        statements.parallel: 40 if k.theme in ("temporaries", "overflow", "nan") else 14,
        statements.histogram: k.favour("updates", 2) * (not addresses.counters(k)[1:]),
        temporary: 6 * (len(k.lines) < 25),
        reduce: 6,
        lambda k: statements.serial(k, steps): 3 * (roomy and len(addresses.counters(k)) < 2),
        lambda k: statements.branch(k, steps): 1 * roomy,
        reducer: 2 * roomy,
        copies.plain: 2,
        scan_or_fill: 2,
        statements.statement: 2,
        tile_operation: 2,
        maths: 2,
        view: 2,
        hand_written: 1,
        rounding: k.favour("rounding", 2),
        copies.rearrange: k.favour("copies", 2),
        lambda k: statements.in_macro(k, steps): 2 * roomy,
    }
    k.weighted(choices)(k)


def region(k):
    with k.block("with T.SimdVF(lanes=64):"):
        steps(k, 35 if k.depth > 1 else 85 if k.dense else 55)
