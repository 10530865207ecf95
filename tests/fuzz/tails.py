"""Element-wise kernels over tensors that are no whole number of tiles, so that the last copies are cut short."""

from tests.fuzz import statements
from tests.fuzz.draft import Name
from tests.fuzz.expressions import convert, expression


def kernel(k):
    rows, columns = min(k.rows, 8), k.columns
    down, across = k.pick((1, 2)), k.pick((2, 1, 3))
    shape = [n * tiles - k.pick((n // 2, n - 1, 0, min(8, n - 1))) for n, tiles in ((rows, down), (columns, across))]
    x, y = (k.new_shared((rows, columns), k.any_dtype(storage=True), data="", stem=stem) for stem in "xy")
    source, target = k.new_tensor(shape, x.dtype), k.new_tensor(shape, y.dtype, "tame")
    trips = f"T.ceildiv({down * across} - bx, {k.cores})"
    with k.block(f"for t in {k.pick((f'T.serial({trips})', f'T.Pipelined({trips}, num_stages=2)'))}:"):
        k.write(
            f"top = (t * {k.cores} + bx) // {across} * {rows}", f"left = (t * {k.cores} + bx) % {across} * {columns}"
        )
        place = k.pick(("top, left", f"top : top + {rows}, left : left + {columns}"))
        k.write(f"T.copy({source.name}[{place}], {x.name})")
        with k.block("with T.SimdVF(lanes=64):"), statements.parallel_loop(k, x.shape, whole=True) as (i, j):
            value = Name(k.fresh("s"), k.any_dtype())
            k.write(f"{value.text} = {convert(f'{x.name}[{i.text}, {j.text}]', x.dtype, value.dtype)}")
            k.names.append(value)
            total = f"({value.text} + {expression(k, value.dtype, 1)})"
            k.write(f"{y.name}[{i.text}, {j.text}] = {convert(total, value.dtype, y.dtype)}")
        k.write(f"T.copy({y.name}, {target.name}[{place}])")
