"""Scalar statements and the loops and branches around them. They serve inside and outside `T.Parallel` alike."""

import contextlib
import math

from tests.fuzz import addresses
from tests.fuzz.draft import FLOATS, INTEGERS, Buffer, Name, Nest
from tests.fuzz.expressions import condition, constant, convert, expression, leaf


def store(k):
    place, dtype = addresses.target(k)
    form = k.weighted({"=": 6, "+=": 2, "max": 1}) if dtype in FLOATS + INTEGERS else "="
    value = expression(k, dtype, k.pick((1, 1, 2) if k.dense else (1, 2, 2, 3)))
    k.write(f"{place} = T.max({place}, {value})" if form == "max" else f"{place} {form} {value}")


def bind(k):
    name = Name(k.fresh("s"), k.any_dtype())
    k.write(f"{name.text} = {expression(k, name.dtype)}")
    k.names.append(name)


def declare(k):
    name = Name(k.fresh("v"), k.any_dtype(), depth=len(k.nests))
    start = "" if k.chance(35) else expression(k, name.dtype, 1) if k.chance(60) else constant(k, name.dtype)
    k.write(f'{name.text} = T.alloc_var("{name.dtype}"{start and ", init="}{start})')
    k.names.append(name)
    return name


def _variables(k):
    return [name for name in k.names if name.depth == len(k.nests)]


def assign(k, name=None):
    name = name or k.pick(_variables(k)[::-1])
    form = k.pick(("{0} += {1}", "{0} = {1}", "{0} = T.max({0}, {1})", "{0} = T.min({0}, {1})"))
    k.write(form.format(name.text, expression(k, name.dtype, 1)))


def accumulate(k):
    """The common use of a variable: start it, update it in a serial loop, and store it."""
    name = declare(k)
    with serial_loop(k):
        with k.block(f"if {condition(k, 0)}:") if k.chance(25) else contextlib.nullcontext():
            assign(k, name)
    place, dtype = addresses.target(k)
    k.write(f"{place} = {convert(name.text, name.dtype, dtype)}")


def restart(k):
    """A variable in a serial loop's body, which starts anew in each round."""
    with serial_loop(k):
        name = declare(k)
        k.write(f"{name.text} += {expression(k, name.dtype, 0)}")
        place, dtype = addresses.target(k)
        k.write(f"{place} = {convert(name.text, name.dtype, dtype)}")


def scratch(k):
    """A small array, of which each iteration of the enclosing parallel loops has its own."""
    kind, size = k.pick(("local", "fragment", "shared")), k.pick((2, 1, 3, 4))
    buffer = Buffer(k.fresh("t"), (size,), k.any_dtype(), written=True, local=kind == "local")
    k.write(f'{buffer.name} = T.alloc_{kind}({buffer.shape}, "{buffer.dtype}")')
    for nest in k.nests:
        nest.claims[buffer] = (buffer, {})
        if kind != "local":  # The reference keeps one copy of it, and runs the iterations one after another.
            k.notes["IN_ORDER"] = True
    k.visible.append(buffer)
    with _maybe_macro(k):
        k.visible.remove(buffer)
        counter = Name(k.fresh("k"), "int32", size)
        with k.block(f"for {counter.text} in T.{k.pick(('serial', 'unroll'))}({size}):", counter):
            k.write(f"{buffer.name}[{counter.text}] = {expression(k, buffer.dtype, 1)}")
        k.visible.append(buffer)
        if k.chance(50):
            k.write(f"{buffer.name}[{addresses.any_index(k, size)[0]}] += {expression(k, buffer.dtype, 0)}")
    with _maybe_macro(k):
        place, dtype = addresses.target(k)
        k.write(f"{place} = {convert(f'{buffer.name}[{addresses.any_index(k, size)[0]}]', buffer.dtype, dtype)}")


def _maybe_macro(k):
    return k.macro() if k.chance(30) else contextlib.nullcontext()


def update(k):
    """A read-modify-write at indices that come from data and repeat. It means what the serial loop means."""
    rows = k.nests[0].counters[:1] if len(k.nests[0].counters) > 1 and k.chance(40) else []
    size = k.pick((8, 2, 64, 300))
    bins = k.new_shared((*(c.extent for c in rows), size), k.any_dtype(), stem="bins")
    bins.written, k.notes["IN_ORDER"] = True, True
    for nest in k.nests:
        nest.claims[bins] = (None, {})
    for _ in range(k.pick((1, 1, 1, 2))):
        place = f"{bins.name}[{', '.join([*(c.text for c in rows), addresses.repeating(k, size)])}]"
        value = expression(k, bins.dtype, 1) if k.chance(70) else constant(k, bins.dtype)
        if k.chance(15):
            seen, dtype = addresses.target(k)
            k.write(f"{seen} = {convert(place, bins.dtype, dtype)}")
        forms = ["{0} += {1}", "{0} += {1}", "{0} = T.max({0}, {1})", "{0} = T.min({1}, {0})", "{0} = {1} - {0}"]
        forms += ["if {1} > {0}:\n    {0} = {1}"] + ["{0} ^= {1}", "{0} = {0} + {0} + {1}"] * (bins.dtype in INTEGERS)
        k.write(*k.pick(forms).format(place, value).splitlines())


def in_macro(k, body):
    with k.macro():
        body(k)


def branch(k, body):
    with k.block(f"if {condition(k)}:"):
        body(k)
    if k.chance(15):
        with k.block(f"elif {condition(k)}:"):
            body(k)
    if k.chance(45):
        with k.block("else:"):
            body(k)


def _count(k, most):
    """A run-time trip count of at most `most`, which may differ between lanes."""
    if k.chance(50):
        return f"T.min({k.scalar(f'count{most}', 'int32', k.pick((most - 1, most, 0, most // 2 + 1)))}, {most})"
    return f"T.clamp({leaf(k, 'int32')}, 0, {most})"


@contextlib.contextmanager
def serial_loop(k):
    unused = [n for n in (k.rows, k.columns) if n <= 40 and all(c.extent != n for c in addresses.counters(k))]
    extent = k.pick([2, 3, 4, 7, 12] + unused * 3)
    counter = Name(k.fresh("k"), "int32", extent)
    kind = k.weighted({"serial": 10, "unroll": 2, "counted": 3, "range": 2, "while": 2})
    if kind == "while":
        k.write(f'{counter.text} = T.alloc_var("int32", init=0)')
        limit = _count(k, extent) if k.chance(60) else extent
        with k.block(f"while {counter.text} < {limit}:", counter):
            yield
            _maybe_jump(k, "break")
            k.write(f"{counter.text} += 1")
        return
    if kind == "range":
        bounds = k.pick((f"1, {extent}", f"0, {extent}, 2", f"{extent - 1}, -1, -1"))
    else:
        bounds = _count(k, extent) if kind == "counted" else extent
    with k.block(f"for {counter.text} in T.{'unroll' if kind == 'unroll' else 'serial'}({bounds}):", counter):
        if kind != "unroll":
            _maybe_jump(k, k.pick(("break", "continue")))
        yield


def _maybe_jump(k, word):
    if k.chance(10):
        with k.block(f"if {condition(k, 0)}:"):
            k.write(word)


def loop_shape(k):
    rows, columns = k.rows, k.columns
    if k.nests:
        return (k.pick((columns, 8, 4, rows)),)
    if k.dense and not k.chance(20):
        return k.pick(((rows, columns), (columns,)) if addresses.counters(k) else ((rows, columns),))
    shapes = {(columns,): 6, (rows, columns): 8, (rows,): 2, (columns, rows): 1, (2, rows, columns): 1}
    group = next((g for g in (32, 16, 8, 4) if columns % g == 0 and columns > g), None)
    if group:
        shapes |= {(rows, columns // group, group): 1, (rows, columns // group): 1}
    shape = k.weighted(shapes)
    return (*shape[:-1], max(shape[-1] - k.pick((0,) * 8 + (1, 8, 13)), 1))


def tile_shape(k):
    """The shape of something that the kernel has written, or else one made of its rows and columns."""
    written = [b.shape for b in k.visible if b.storage.written]
    return k.pick(written[::-1]) if written and not k.chance(30) else loop_shape(k)


@contextlib.contextmanager
def parallel_loop(k, shape, whole=False):
    """Yields the counters. Unless `whole`, an extent may be cut short at run time."""
    counters = [Name(k.fresh("ijl"[min(dim, 2)]), "int32", extent) for dim, extent in enumerate(shape)]
    # An inner extent is read again in each iteration of the axes before it, so the loop may not write what it loads.
    k.nests.append(Nest(counters))
    extents = [_count(k, n) if not whole and k.chance(10) else str(n) for n in shape]
    with k.block(f"for {', '.join(c.text for c in counters)} in T.Parallel({', '.join(extents)}):", *counters):
        yield counters
    k.nests.pop()


def parallel(k):
    with parallel_loop(k, loop_shape(k)):
        body(k)


def histogram(k):
    """A parallel loop that is short enough to run one lane at a time, with an indexed update."""
    with parallel_loop(k, k.pick(((min(k.columns, 300),), (min(k.rows, 3), min(k.columns, 100))))):
        for part in k.pick(((update,), (update,), (store, update), (update, store))):
            part(k)


def serial(k, inside):
    with serial_loop(k):
        inside(k)


def fill_own_slice(k):
    place, dtype = addresses.owned_slice(k)
    k.write(f"T.fill({place}, {constant(k, dtype)})") if place else store(k)


def statement(k):
    roomy = k.depth < 5
    lanes = math.prod(counter.extent for counter in addresses.counters(k))
    choices = {
        store: 14,
        assign: 6 * bool(_variables(k)),
        lambda k: branch(k, body): 4 * roomy,
        lambda k: serial(k, body): 2 * (roomy and lanes < 3000),
        accumulate: 2 * (roomy and lanes < 3000),
        restart: k.favour("temporaries", 1) * (roomy and lanes < 1000),
        scratch: k.favour("temporaries", 2) * (roomy and lanes < 1000),
        update: k.favour("updates", 2) * (bool(k.nests) and lanes <= 300),
        lambda k: in_macro(k, k.pick((scratch, accumulate, body))): k.favour("temporaries", 1)
        * (roomy and lanes < 1000),
        parallel: 8 * (roomy and len(k.nests) == 1 and lanes <= k.rows),
        fill_own_slice: 1 * (lanes <= k.rows),
    }
    while k.chance(20) and len(k.names) < 10:
        k.unit(lambda: k.pick((bind, bind, declare))(k))
    k.weighted(choices)(k)


def body(k):
    k.repeat(lambda: statement(k), 10 if k.dense else 25, 4)
