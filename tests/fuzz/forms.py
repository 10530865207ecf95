"""Kernels at the edges of the special forms: strips, short or indexed rows, group scales, packed or paired types."""

from tests.fuzz.draft import FLOAT8, FLOATS, INTEGERS
from tests.fuzz.regions import allocate

FP4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"


def _updated(k, shape, dtype):
    """An output with old contents, so that a store that spoils its neighbours shows."""
    buffer = k.new_shared(shape, dtype)
    buffer.written = True
    return buffer.name


def _viewed(k, name, shape, dtype):
    view = k.fresh("v")
    k.write(f'{view} = T.view({name}, {shape}, "{dtype}")')
    return view


def _extent(k, most):
    return k.scalar("n", "int32", 1 + k.below(most)) if k.chance(20) else most


def _guarded(k, line, counter="j"):
    if not k.chance(20):
        return k.write(line)
    with k.block(f"if {k.pick((f'{counter} % 3 != 1', f'{counter} > 20', f'{counter} < 45'))}:"):
        return k.write(line)


def strips(k):
    """To or from strips of columns, and back again."""
    width, count, m = k.pick((16, 8, 32)), k.pick((8, 4, 16, 10, 3)), min(k.rows, 5)
    shape = (count, m + k.below(2), width + k.pick((0, 0, 0, width, 4)))
    dtypes = [k.pick(FLOATS + FLOAT8[:1] + INTEGERS[:3]) for _ in range(2)]
    places = [f"{_updated(k, (m, count * width), dtypes[0])}[i, j]"]
    places.append(f"{_updated(k, shape, dtypes[1])}[j // {width}, i, j % {width}]")
    target = k.pick((1, 0))
    for _ in range(k.pick((1, 2))):
        with k.block(f"for i, j in T.Parallel({_extent(k, m)}, {count * width - k.pick((0, 0, 5))}):"):
            value = f'T.cast({places[1 - target]}, "float32") + T.cast({k.pick(("1", "j", "i"))}, "float32")'
            _guarded(k, f'{places[target]} = T.cast({value}, "{dtypes[target]}")')
        target = 1 - target


def short_rows(k):
    """Parts of short rows, or their even and odd elements, that change places."""
    width, m, dtype = k.pick((32, 16, 8, 24)), k.pick((8, 4, 7, 16, 33)), k.pick(FLOATS + INTEGERS)
    x = _updated(k, (m, k.pick((2, 4)) * width), dtype)
    first, second = (f"{x}[i, {j}]" for j in k.pick((("j", f"j + {width}"), ("2 * j", "2 * j + 1"))))
    with k.block(f"for i, j in T.Parallel({_extent(k, m)}, {width}):"):
        k.write(f"a = {first}", f"b = {second}", f"{first} = T.max(a, b) - a")
        _guarded(k, f"{second} = T.min(a + b, b) + a")


def _scaled(k, x, scale, shape, width):
    dtype, (m, n) = k.pick((FP4, "bfloat16", *FLOAT8, "float32")), shape
    y = _viewed(k, _updated(k, (m, n // 2), "uint8"), shape, FP4) if dtype == FP4 else _updated(k, shape, dtype)
    with k.block(f"for i, j in T.Parallel({m}, {n - k.pick((0, 0, width))}):"):
        product = f'T.cast({x}[i, j], "float32") * {scale.format(f"i, j // {width}")}'
        k.write(f'{y}[i, j] = T.cast({product}, "{dtype}")')


def _groups(k):
    width = k.pick((32, 16, 64, 8, 128))
    return width, (k.pick((16, 2, 9, 17)), k.pick((256, 384, 512)))


def quantize(k):
    """By a power of two from each group's largest magnitude."""
    width, (m, n) = _groups(k)
    x = k.new_shared((m, n), k.pick(("bfloat16", *FLOATS))).name
    top, scale = (allocate(k, (m, n // width), "float32").name for _ in range(2))
    k.write(f"T.reduce_absmax(T.reshape({x}, {(m, n // width, width)}), {top}, dim=2)")
    with k.block(f"for i, g in T.Parallel({m}, {n // width}):"):
        k.write(f'e = T.cast(T.ceil(T.log2(T.max({top}[i, g], {k.pick((1e-4, 2.0**-120))}) * 0.25)), "int32")')
        k.write(f'{scale}[i, g] = T.exp2(T.cast({k.pick(("-e", "e", "3 - e", "-e - 9"))}, "float32"))')
        k.write(f"{_updated(k, (m, n // width), 'int32')}[i, g] = e")
    _scaled(k, x, scale + "[{}]", (m, n), width)


def quantize_columns(k):
    """The same, with the groups down the columns."""
    (count, height), n = k.pick(((2, 8), (1, 16), (3, 5))), k.pick((256, 128, 192))
    x, y = k.new_shared((count * height, n), "bfloat16").name, _updated(k, (count * height, n), k.pick(FLOAT8))
    dtype, (top, scale) = k.shared[-1].dtype, (allocate(k, (count, n), "float32").name for _ in range(2))
    k.write(f"T.reduce_absmax(T.reshape({x}, {(count, height, n)}), {top}, dim=1)")
    with k.block(f"for g, j in T.Parallel({count}, {n}):"):
        k.write(f'{scale}[g, j] = T.reinterpret((254 - (T.reinterpret({top}[g, j], "int32") >> 23)) << 23, "float32")')
    with k.block(f"for i, j in T.Parallel({_extent(k, count * height)}, {n}):"):
        _guarded(k, f'{y}[i, j] = T.cast(T.cast({x}[i, j], "float32") * {scale}[i // {height}, j], "{dtype}")')


def dequantize(k):
    width, (m, n) = _groups(k)
    dtype = k.pick((FP4, "bfloat16", *FLOAT8, "int8"))
    x = k.new_shared((m, n // 2), "uint8", "wild").name if dtype == FP4 else k.new_shared((m, n), dtype).name
    codes = k.new_shared((m, n // width), "uint8", "wild").name
    scale = k.pick((f'T.reinterpret(T.cast({codes}[{{}}], "uint32") << 23, "float32")', None))
    scale = scale or f'T.cast({_viewed(k, codes, (m, n // width), E8M0)}[{{}}], "float32")'
    _scaled(k, _viewed(k, x, (m, n), FP4) if dtype == FP4 else x, scale, (m, n), width)


def codes(k):
    """Loads and stores of 4-bit floats at any place, and casts to both small floats."""
    n = k.columns
    q = _viewed(k, _updated(k, (n + 32,), "uint8"), (2 * n + 64,), FP4)
    x, shift = _updated(k, (n,), k.pick(FLOATS)), k.pick((0, 0, 1, 2, 7, 64))
    s = _viewed(k, _updated(k, (n,), "uint8"), (n,), E8M0)
    places = (f"j + {shift}", "2 * j + 1", f"{n} - j", f"j + {k.scalar('at', 'int32', k.below(9))}")
    rounding = k.pick(("", "", ', round="rp"', ', round="rz"'))
    with k.block(f"for j in T.Parallel({_extent(k, n)}):"):
        _guarded(k, f'{q}[{k.pick(places)}] = T.cast({x}[j], "{FP4}"{rounding})')
        k.write(f'{s}[j] = T.cast({x}[j], "{E8M0}"{rounding})')
    with k.block(f"for j in T.Parallel({n}):"):
        _guarded(k, f'{x}[j] = T.cast({q}[{k.pick(places)}], "float32") * T.cast({s}[j], "float32")')


def matrices(k):
    """Small matrices that exchange values along both of their axes, round after round."""
    count, rows, columns = k.pick((4, 64, 8, 6, 16, 1, 70)), k.pick((4, 2, 3, 8)), k.pick((4, 2, 5, 8))
    x = _updated(k, (count, rows, columns), k.pick(("float32", "int32", "bfloat16")))
    dtype, m = k.shared[-1].dtype, allocate(k, (count, rows, columns), k.shared[-1].dtype).name
    tops = {"i": allocate(k, (count, rows), dtype).name, "j": allocate(k, (count, columns), dtype).name}
    k.write(f"T.copy({x}, {m})")
    with k.block(f"for _ in T.serial({k.pick((1, 2, 6))}):"):
        for axis in k.pick(("ij", "i", "j")):
            k.write(f"T.reduce_{k.pick(('max', 'min'))}({m}, {tops[axis]}, dim={1 + (axis == 'i')})")
            with k.block(f"for c, i, j in T.Parallel({count}, {rows}, {columns}):"):
                k.write(f"{m}[c, i, j] = {tops[axis]}[{k.pick(('c', 'c', f'{count - 1} - c'))}, {axis}] - {m}[c, i, j]")
    k.write(f"T.copy({m}, {x})")


def _wide(k, dtype, leaves, depth):
    if not depth:
        return f'T.cast({k.pick(leaves)}, "{dtype}")'
    a, b = (_wide(k, dtype, leaves, k.below(depth)) for _ in range(2))
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} ^ {})", "({} & {})", "T.min({}, {})", "({} << ({} & 63))"]
    forms += ["({} >> ({} & 63))", "({} // ({} | 1))", "({} % ({} | 1))", "T.if_then_else({0} <= {1}, {0}, ~{1})"]
    forms += [f'({{}} % T.cast(T.cast({{}}, "int32") | 1, "{dtype}"))', "({} % 1000003)"]
    return k.pick(forms).format(a, b)


def wide_integers(k):
    dtype, n = k.pick(("int64", "uint64")), k.columns
    leaves = [f"{k.new_shared((n,), kind, 'wild').name}[j]" for kind in (dtype, k.pick((*INTEGERS, "float32")))]
    result = k.pick((dtype, dtype, "int32", "float32", "bool"))
    with k.block(f"for j in T.Parallel({_extent(k, n)}):"):
        value = _wide(k, dtype, [*leaves, leaves[0], "j - 5"], 2)
        _guarded(k, f'{_updated(k, (n,), result)}[j] = T.cast({value}, "{result}")')


def indexed_rows(k):
    """Rows that a table of indices sends, fetches or adds up. Indices repeat, and some are out of range and skipped."""
    count, picks, rows = k.pick((20, 9, 33)), k.pick((1, 2, 5)), k.pick((8, 13, 16, 70))
    width, dtype, skipped = k.pick((64, 32, 72, 100)), k.pick((*FLOATS, "int32", "int8")), k.pick((0, 2))
    table = k.new_shared((count, picks), k.pick(("int32", "int32", "int16")), f"indices:{rows + 2 * skipped}").name
    near, far, short = (_updated(k, shape, dtype) for shape in ((count, width), (rows, width), (rows, 4)))
    send, fetch = f"{far}[d, j] = {near}[i, j]", f"{near}[i, j] = {far}[d, j]"
    line = k.pick(
        (send, send, f'{send} + T.cast(p, "{dtype}")', f"{send} + {far}[d, j]", fetch, f"{fetch} + {near}[i, j]")
    )
    with k.block(f"for i in T.serial({_extent(k, count)}):"), k.block(f"for p in T.serial({picks}):"):
        k.write(f"d = T.int32({table}[i, p]) - {skipped}")
        with k.block(f"if d >= 0 and d < {rows}:" if skipped else f"if {k.pick(('d >= 0', 'd != 3', 'i != p'))}:"):
            with k.block(f"for j in T.Parallel({width - k.pick((0, 0, 3))}):"):
                _guarded(k, line, k.pick("jji"))
            if k.chance(30):
                with k.block("for j in T.Parallel(4):"):
                    k.write(k.pick((f"{short}[d, j] = {near}[i, j]", f"{near}[i, j] = {short}[d, j]")))


def kernel(k):
    with k.block("with T.SimdVF(lanes=64):"):
        forms = strips, short_rows, indexed_rows, quantize, quantize_columns, dequantize, codes, matrices, wide_integers
        k.pick(forms)(k)
