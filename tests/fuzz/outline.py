"""What stands around the regions: the kernel's own loops, branches, scalars, fragments and copies."""

from tests.fuzz import addresses, copies, regions, unvectorized
from tests.fuzz.draft import Name
from tests.fuzz.expressions import NAN_TESTS, overflowing
from tests.fuzz.statements import tile_shape


def _integer(k):
    """Something that the scalar unit knows. A buffer that regions write makes it wait for them."""
    tables = [b for b in k.visible if b.data and b.dtype == "int32"]
    forms = [k.scalar("step", "int32", 3), "bx", *(c.text for c in addresses.counters(k)[::-1] * 3)]
    return k.pick(forms + [f"{b.name}[{', '.join('0' for _ in b.shape)}]" for b in tables[-2:]])


def _condition(k):
    return k.pick(("{} > 0", "{} == 1", "{} % 2 == 0", "{} < 2")).format(_integer(k))


def _maybe_jump(k, words):
    if k.chance(35):
        with k.block(f"if {_condition(k)}:"):
            k.write(k.pick(words))


def loop(k):
    counter, kind = Name(k.fresh("u"), "int32", 3), k.weighted({"serial": 4, "counted": 3, "unroll": 1, "while": 2})
    trips = f"T.clamp({_integer(k)}, 0, {k.pick((3, 1))})" if kind == "counted" else 3
    if kind == "while":
        k.write(f'{counter.text} = T.alloc_var("int32", init=0)')
    loop_ = f"for {counter.text} in T.{'unroll' if kind == 'unroll' else 'serial'}({trips}):"
    with k.block(f"while {counter.text} < 3:" if kind == "while" else loop_, counter):
        jumps = {"unroll": (), "while": ("break",)}.get(kind, ("break", "continue"))
        if jumps:
            _maybe_jump(k, jumps)
        steps(k)
        if kind == "while":
            k.write(f"{counter.text} += 1")


def branch(k):
    with k.block(f"if {_condition(k)}:"):
        steps(k)
    if k.chance(30):
        with k.block("else:"):
            steps(k)


def _scalar_choice(k):
    """A float that a NaN test on the scalar unit chooses."""
    odd = k.scalar("odd", "float32", k.pick((float("nan"), float("inf"), 0.5, -0.0)))
    return f"T.if_then_else({k.pick(NAN_TESTS).format(odd)}, 1.0, 2.5)"


def scalar(k):
    """A name or a variable for the regions after it."""
    dtype = k.pick(("int32", "float32"))
    value = f"{_integer(k)} * 2 + 1" if dtype == "int32" else f'T.cast({_integer(k)} % 5, "float32") * 0.5'
    if k.chance(60):
        value = overflowing(k) if dtype == "int32" else _scalar_choice(k)
    name = Name(k.fresh("g"), dtype, depth=0 if k.chance(40) else None)
    if name.depth is None:
        k.write(f"{name.text} = {value}")
    elif k.chance(50):
        k.write(f'{name.text} = T.alloc_var("{dtype}")', f"{name.text} += {value}")
    else:
        k.write(f'{name.text} = T.alloc_var("{dtype}", init={value})')
    k.names.append(name)
    regions.region(k)


def fragment(k):
    """A fragment that one region fills and later ones use."""
    buffer = regions.allocate(k, tile_shape(k), k.any_dtype())
    with k.block("with T.SimdVF(lanes=64):"):
        k.write(f"T.copy({addresses.window(k, buffer.shape)[0]}, {buffer.name})")
    k.visible.append(buffer)
    k.unit(lambda: step(k))


def copy(k):
    k.pick((copies.plain, copies.rearrange))(k)
    regions.region(k)


def elsewhere(k):
    """A loop on the scalar unit or on SIMT threads, before or after a region that may use the same buffers."""
    for part in (unvectorized.loop, regions.region)[:: k.pick((1, -1))]:
        part(k)


def step(k):
    roomy = k.depth < 2 and len(k.lines) < 25
    nested = {loop: 5, branch: 2, fragment: 2} if roomy else {}
    k.weighted({regions.region: 6, **nested, scalar: 4, copy: k.favour("copies", 2), elsewhere: 5})(k)


def steps(k):
    k.repeat(lambda: step(k), 20, 2)
