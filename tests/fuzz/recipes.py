"""Whole operators, each written in several of the ways that kernel authors write them, on random shapes and dtypes."""

from tests.fuzz.draft import FLOATS
from tests.fuzz.expressions import convert
from tests.fuzz.regions import allocate, output, tolerance


class Rows:
    """A kernel that works on each row of a tile: on the whole tile at once, or on one row after another."""

    def __init__(self, k, data="normal"):
        self.k, self.m, self.n = k, k.rows, max(k.columns, 8)
        self.dtype = k.pick(FLOATS[:1] + FLOATS)
        self.input = k.new_shared((self.m, self.n + k.pick((0, 0, 8, 3))), self.dtype, data)
        self.x = convert(f"{self.input.name}[i, j]", self.dtype, "float32")
        self.style = k.pick(("tile", "tile", "serial", "nested"))

    def run(self, recipe):
        if self.style == "tile":
            return recipe(self)
        with self.k.block(f"for i in T.{'serial' if self.style == 'serial' else 'Parallel'}({self.m}):"):
            return recipe(self)

    def each(self, *lines):
        loop = f"i, j in T.Parallel({self.m}, {self.n})" if self.style == "tile" else f"j in T.Parallel({self.n})"
        with self.k.block(f"for {loop}:"):
            self.k.write(*lines)

    def each_row(self, *lines):
        if self.style != "tile":
            return self.k.write(*lines)
        with self.k.block(f"for i in T.Parallel({self.m}):"):
            return self.k.write(*lines)

    def keep(self, value, dtype="float32"):
        """`value` for each element, held in a temporary unless it is to be computed again at each use."""
        if self.style == "nested":
            return f"({value})"
        name = allocate(self.k, (self.m, self.n)[self.style == "serial" :], dtype).name
        place = f"{name}[{'j' if self.style == 'serial' else 'i, j'}]"
        self.each(f"{place} = {value}")
        return place

    def reduce(self, kind, value, dtype="float32"):
        """The text of the row's `kind` of `value`."""
        k, name = self.k, self.k.fresh("total")
        if self.style == "nested":
            start = {"sum": "0", "max": f'-T.infinity("{dtype}")', "min": f'T.max_value("{dtype}")'}[kind]
            k.write(f'{name} = T.alloc_var("{dtype}", init={start})')
            with k.block(f"for j in T.serial({self.n}):"):
                k.write(f"{name} += {value}" if kind == "sum" else f"{name} = T.{kind}({name}, {value})")
            return name
        shape, row = ((self.m,), "i") if self.style == "tile" else ((1,), "0")
        if k.chance(30):
            k.write(f'{name} = T.alloc_reducer({shape}, "{dtype}", op="{kind}")', f"T.reducer_init({name})")
            self.each(f"T.reducer_update({name}[{row}], {value})")
            k.write(f'{name}_out = T.alloc_fragment({shape}, "{dtype}")', f"T.finalize_reducer({name}, {name}_out)")
            return f"{name}_out[{row}]"
        terms, result = self.keep(value, dtype).partition("[")[0], allocate(k, shape, dtype).name
        k.write(f"T.reduce_{kind}({terms}, {result}, dim=-1)")
        return f"{result}[{row}]"

    def result(self, value):
        y = output(self.k, (self.m, self.n), self.dtype)
        y.tolerance = tolerance(self.dtype, ulps=256)
        self.each(f"{y.name}[i, j] = {convert(value, 'float32', self.dtype)}")

    def weight(self):
        return convert(f"{self.k.new_shared((self.n,), self.dtype, 'normal').name}[j]", self.dtype, "float32")


def softmax(rows):
    x = rows.x
    if rows.k.chance(40):
        x = f'T.if_then_else(j <= i * 5, {x} * 0.5, -T.infinity("float32"))'
    e = rows.keep(f"T.exp({x} - {rows.reduce('max', x)})")
    rows.result(f"{e} / {rows.reduce('sum', e)}")


def rmsnorm(rows):
    x = rows.keep(rows.x) if rows.k.chance(50) else rows.x
    rows.result(f"{x} * T.rsqrt({rows.reduce('sum', f'{x} * {x}')} / {rows.n} + 1e-6) * {rows.weight()}")


def layernorm(rows):
    centred = rows.keep(f"{rows.x} - {rows.reduce('sum', rows.x)} / {rows.n}")
    spread = rows.reduce("sum", f"{centred} * {centred}")
    rows.result(f"{centred} / T.sqrt({spread} / {rows.n} + 1e-5) * {rows.weight()} + {rows.weight()}")


def activation(rows):
    forms = ("{0} * T.sigmoid({0})", "0.5 * {0} * (1.0 + T.erf({0} * 0.70710678))", "T.log1p(T.exp({0}))")
    rows.result(f"{rows.k.pick(forms).format(rows.x)} * {rows.weight()}")


def argmax(rows):
    first = rows.reduce("min", f"T.if_then_else({rows.x} == {rows.reduce('max', rows.x)}, j, {rows.n})", "int32")
    rows.each_row(f"{output(rows.k, (rows.m,), 'int32').name}[i] = {first}")


def quantize(rows):
    """The scale is a power of two, taken from the exponent bits of the row's peak, so the codes are exact."""
    peak = rows.reduce("max", f"T.abs({rows.x})")
    exponent = f'(T.reinterpret(T.max({peak}, 0.001), "int32") >> 23)'
    dtype = rows.k.pick(("int8", "float8_e4m3fn"))
    rows.each_row(f'{output(rows.k, (rows.m,), "uint8").name}[i] = T.cast({exponent}, "uint8")')
    scaled = f'{rows.x} * T.reinterpret((259 - {exponent}) << 23, "float32")'
    code = f"T.round({scaled})" if dtype == "int8" else scaled
    rows.each(f'{output(rows.k, (rows.m, rows.n), dtype).name}[i, j] = T.cast({code}, "{dtype}")')


def groups(k):
    """A statistic of each group of a row, written as a serial loop over the group, and then broadcast back."""
    width, count, dtype = k.pick((32, 8, 16, 4, 64, 128, 6)), k.pick((4, 1, 2, 8, 5)), k.pick(FLOATS)
    m = min(k.rows, 8)
    x, y = k.new_shared((m, count * width), dtype, "tame").name, output(k, (m, count * width), "float32").name
    total, kind = allocate(k, (m, count), "float32").name, k.pick(("T.max({}, T.abs({}))", "{} + {}", "T.min({}, {})"))
    with k.block(f"for i, g in T.Parallel({m}, {count}):"):
        k.write(f"{total}[i, g] = 0.0")
        with k.block(f"for e in T.serial({width}):"):
            element = convert(f"{x}[i, g * {width} + e]", dtype, "float32")
            k.write(f"{total}[i, g] = {kind.format(f'{total}[i, g]', element)}")
    flat = k.chance(50)
    with k.block(
        f"for i, j in T.Parallel({m}, {count * width}):"
        if flat
        else f"for i, g, e in T.Parallel({m}, {count}, {width}):"
    ):
        j, g = ("j", f"j // {width}") if flat else (f"g * {width} + e", "g")
        k.write(f"{y}[i, {j}] = {convert(f'{x}[i, {j}]', dtype, 'float32')} * {total}[i, {g}]")


def running_best(k):
    """The largest element of each row and its place, kept in variables by a serial loop. The relation settles ties."""
    m, n, dtype = k.rows, k.columns, k.pick(("float32", "int32", "float16"))
    x = k.new_shared((m, n), dtype).name
    value, place = output(k, (m,), dtype).name, output(k, (m,), "int32").name
    with k.block(f"for i in T.{k.pick(('Parallel', 'serial'))}({m}):"):
        start = k.pick((f"{x}[i, 0]", f'T.min_value("{dtype}")', f'T.cast(1, "{dtype}")'))
        k.write(f'best = T.alloc_var("{dtype}", init={start})', f'at = T.alloc_var("int32", init={k.pick((0, -1))})')
        with k.block(f"for j in T.serial({n}):"), k.block(f"if {x}[i, j] {k.pick(('>', '>=', '<', '<='))} best:"):
            k.write(f"best = {x}[i, j]", "at = j")
        k.write(f"{value}[i] = best", f"{place}[i] = at")


def top_k(k):
    """Rounds of: find the largest score, then the lowest index that has it, then strike that one out."""
    m, n, rounds = min(k.rows, 4), max(k.columns, 8), k.pick((2, 4, 8))
    x = k.new_shared((m, n), "float32").name
    values, places = output(k, (m, rounds), "float32").name, output(k, (m, rounds), "int32").name
    with k.block(f"for i in T.serial({m}):"):
        score, bid = allocate(k, (n,), "float32").name, allocate(k, (n,), "int32").name
        best, pick = allocate(k, (1,), "float32").name, allocate(k, (1,), "int32").name
        k.write(f"T.copy({x}[i, :], {score})")
        with k.block(f"for r in T.{k.pick(('serial', 'unroll'))}({rounds}):"):
            k.write(f"T.reduce_max({score}, {best}, dim=0)")
            with k.block(f"for j in T.Parallel({n}):"):
                k.write(f"{bid}[j] = T.if_then_else({score}[j] == {best}[0], j, {n})")
            k.write(f"T.reduce_min({bid}, {pick}, dim=0)", f"{values}[i, r] = {best}[0]", f"{places}[i, r] = {pick}[0]")
            with k.block(f"for j in T.Parallel({n}):"), k.block(f"if j == {pick}[0]:"):
                k.write(f'{score}[j] = -T.infinity("float32")')


def matrix_product(k):
    depth, m, n = k.pick((4, 9, 16)), min(k.rows, 8), k.columns
    a, b = (k.new_shared(shape, "float32", "tame").name for shape in ((m, depth), (depth, n)))
    total = allocate(k, (m, n), "float32").name
    k.write(f"T.clear({total})")
    loops = [f"for e in T.serial({depth}):", f"for i, j in T.Parallel({m}, {n}):"][:: k.pick((1, -1))]
    with k.block(loops[0]), k.block(loops[1]):
        k.write(f"{total}[i, j] += {a}[i, e] * {b}[e, j]")
    k.write(f"T.copy({total}, {output(k, (m, n), k.pick(FLOATS)).name})")


def rotate_pairs(k):
    """A rotary embedding, in place, with the two halves of each pair either adjacent or half a row apart."""
    m, half, dtype = min(k.rows, 8), k.columns, k.pick(FLOATS)
    x = k.new_shared((m, 2 * half), dtype, "tame")
    x.written = True
    cos, sin = (k.new_shared((half,), "float32", "tame").name for _ in range(2))
    first, second = (f"{x.name}[i, {j}]" for j in k.pick((("j", f"j + {half}"), ("2 * j", "2 * j + 1"))))
    with k.block(f"for i, j in T.Parallel({m}, {half}):"):
        k.write(f"re = {convert(first, dtype, 'float32')}", f"im = {convert(second, dtype, 'float32')}")
        k.write(f"{first} = re * {cos}[j] - im * {sin}[j]", f"{second} = re * {sin}[j] + im * {cos}[j]")


def recipe(k):
    k.notes["WELL_CONDITIONED"] = True
    others = (groups, running_best, top_k, matrix_product, rotate_pairs)
    chosen = k.pick((rmsnorm, softmax, layernorm, activation, argmax, quantize, *others))
    with k.block("with T.SimdVF(lanes=64):"):
        if chosen in others:
            chosen(k)
        else:
            Rows(k, "tame" if chosen is argmax else "normal").run(chosen)
