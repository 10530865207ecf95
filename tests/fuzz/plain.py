"""Kernels that are simple enough for stock TileLang to vectorize, so that `stock.py` has something to compare with."""

from tests.fuzz.draft import FLOAT8, FLOATS, INTEGERS
from tests.fuzz.expressions import literal


class _Loop:
    """The values of one loop. Each has an operand that varies, since stock has no arithmetic on uniform floats."""

    def __init__(self, k, shape, simd):
        self.k, self.shape, self.simd = k, shape, simd
        self.index = "i, j" if shape[1:] else "j"

    def buffer(self, shape, dtype):
        """Rows are whole 32-byte blocks, since stock has no unaligned access."""
        k, padded = self.k, (*shape[:-1], shape[-1] + -shape[-1] % 32)
        usable = [b for b in k.visible if (b.shape, b.dtype) == (padded, dtype)]
        return k.pick(usable[::-1]) if usable and k.chance(50) else k.new_shared(padded, dtype)

    def uniform(self, dtype):
        k = self.k
        kind = k.pick(("constant", "load", "constant" if self.simd or dtype != "int32" else "wraps"))
        if kind == "load":
            size = self.shape[0] if self.shape[1:] else 8
            return f"{k.new_shared((size,), dtype, 'patterns', 'u').name}[{'i' if self.shape[1:] else 3}]"
        if kind == "wraps":
            return f"((bx + {k.scalar('step', 'int32', 3)}) * 1103515245)"
        return literal(k.pick((3, 2, 100) if dtype in INTEGERS else (3.0, 0.1, -0.5, 0.0)), dtype)

    def cast(self, dtype, depth):
        k, hints = self.k, ""
        if dtype in FLOAT8:
            hints = k.pick(("", ', round="rz"', ', round="rn"')) + k.pick(("", ", sat=False", ", sat=True"))
        elif dtype in FLOATS[1:]:
            hints = k.pick(("", ", sat=False"))
        sources = INTEGERS if dtype in INTEGERS else FLOATS[1:] + FLOAT8 if dtype == "float32" else ("float32",)
        return f'T.cast({self.value(k.pick([t for t in sources if t != dtype]), depth - 1)}, "{dtype}"{hints})'

    def value(self, dtype, depth):
        k = self.k
        if depth <= 0:
            if dtype == "int32" and not self.simd and k.chance(20):
                return "j"
            return f"{self.buffer(self.shape, dtype).name}[{self.index}]"
        if dtype in FLOAT8 or (not self.simd and k.chance(35)):
            return self.cast(dtype, depth)
        left = self.value(dtype, depth - 1)
        if dtype in FLOATS and not self.simd and k.chance(10):
            return f"T.abs({left})"
        operator = k.pick("+-" + "*" * (not dtype.endswith("t8")) + "/" * (dtype in FLOATS[:2]))
        right = self.uniform(dtype) if k.chance(35) else self.value(dtype, k.pick((0, depth - 1)))
        return f"({left} {'*' if operator == '/' and right == literal(0.0, dtype) else operator} {right})"

    def write(self, dtype):
        k = self.k
        with k.block(f"for {self.index} in T.Parallel({', '.join(map(str, self.shape))}):"):
            for _ in range(k.pick((1, 1, 2))):
                value, target = self.value(dtype, k.pick((1, 2, 2, 3))), self.buffer(self.shape, dtype)
                target.written = True
                k.write(f"{target.name}[{self.index}] = {value}")


def kernel(k):
    """Stock's route through `T.simd` takes only whole registers, and is right only for one 32-bit type a loop."""
    simd = k.chance(35)
    k.notes["STOCK"] = ("simd", "vmi") if simd else ("vmi",)
    columns = k.pick((64, 128, 192, 256)) if simd else max(k.columns, 8)
    shape = k.pick(((columns,), (max(min(k.rows, 4), 2), columns + -columns % 64)))
    dtypes = ("float32", "float32", "int32") if simd else ("float32", *FLOATS, *FLOAT8, *FLOAT8, *INTEGERS)
    with k.block("with T.SimdVF(lanes=64):"):
        k.repeat(lambda: _Loop(k, shape, simd).write(k.pick(dtypes)), 30, 2)
