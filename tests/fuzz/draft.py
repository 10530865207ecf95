"""A kernel while it is being written: its buffers, its lines, what is in scope, and the random choices behind it."""

import contextlib
import dataclasses
import math
import re

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int32", "int16", "int8", "uint32", "uint16", "uint8")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
STORAGE_ONLY = ("bool", *FLOAT8)
VALUES = ("tame", "wild", "patterns")
COLUMNS = (64, 128, 8, 1, 3, 16, 24, 32, 40, 63, 65, 72, 96, 100, 127, 129, 161, 192, 200, 255, 256, 257, 300, 520)
ROWS = (2, 1, 3, 4, 5, 8, 9, 16)
UB_BUDGET = 72 * 1024


@dataclasses.dataclass(eq=False)
class Buffer:
    """`data` is the call in `data.py` that fills a UB buffer. With no `data`, the kernel has to fill it."""

    name: str
    shape: tuple
    dtype: str
    data: str | None = None
    base: "Buffer | None" = None
    written: bool = False
    tolerance: tuple | None = None
    local: bool = False

    @property
    def storage(self):
        return self.base or self


@dataclasses.dataclass(frozen=True)
class Name:
    """A scalar in scope. A loop counter stays below `extent`. Only the nest of `depth` may assign a variable."""

    text: str
    dtype: str
    extent: int | None = None
    depth: int | None = None


@dataclasses.dataclass
class Nest:
    """A `T.Parallel` loop being written.

    To keep it race-free, a buffer that it writes is claimed: some of its indices are fixed, to one-to-one functions of
    the counters, for every access in the loop. A buffer that it has read with no claim cannot be claimed any more.
    `claims` maps a storage to (view, fixed indices). With None for the view, nothing else in the loop may use it.
    """

    counters: list
    claims: dict = dataclasses.field(default_factory=dict)
    read: set = dataclasses.field(default_factory=set)


@st.composite
def _span(draw, action):
    """Hypothesis shrinks the choices of one composite draw as a unit, so it can drop a whole statement at once."""
    draw(st.just(None))
    return action()


class Draft:
    """Every choice lists its simplest option first, because that is the one that shrinking moves towards."""

    def __init__(self, draw):
        self._draw = draw
        self.lines, self.depth = [], 0
        self.shared, self.visible, self.names, self.nests, self.scalars = [], [], [], [], {}
        self.macros, self.tensors, self.notes = [], [], {}
        self._serial = 0
        self.cores = self.pick((1, 1, 1, 2, 3))
        self.columns, self.rows = self.pick(COLUMNS), self.pick(ROWS)
        if self.columns <= 32 and self.chance(30):
            self.rows = self.pick((20, 32, 64, 70))
        elif self.rows * self.columns > 1600:
            self.rows = 3
        self.dtype = self.pick(("float32",) * 6 + ("int32",) * 2 + FLOATS[1:] * 2 + INTEGERS[1:])
        self.data = self.pick(("tame", "tame", "tame", "wild", "wild", "patterns"))
        # A kernel with a theme has much more of one rare feature, so that the feature meets itself and the others.
        self.theme = self.pick((None, None, "temporaries", "updates", "copies", "overflow", "nan", "rounding"))
        if self.theme == "nan":
            self.dtype, self.data = self.pick(FLOATS[:1] + FLOATS), "wild"
        # A dense kernel has many short steps on few buffers, which is what fusion and forwarding feed on.
        self.dense = self.chance(40)

    def below(self, count):
        return self._draw(st.integers(0, count - 1)) if count > 1 else 0

    def pick(self, options):
        return options[self.below(len(options))]

    def chance(self, percent):
        return self.below(20) >= 20 - percent // 5

    def weighted(self, options):
        """One key of a dictionary of weights."""
        return self.pick([option for option, weight in options.items() for _ in range(weight)])

    def favour(self, theme, weight):
        return weight * (8 if theme == self.theme else 1)

    def unit(self, action):
        return self._draw(_span(action))

    def repeat(self, action, percent, most):
        """Run `action` once, and then again with the given chance each time, until the kernel is full.

        One long kernel takes as long to compile as ten short ones, and its fault is harder to find.
        """
        self.unit(action)
        for _ in range(most - 1):
            is_full = len(self.lines) > 20 or len(self.shared) > 7
            if is_full or not self.unit(lambda: self.chance(percent) and (action() or True)):
                break

    def fresh(self, stem):
        self._serial += 1
        return f"{stem}{self._serial}"

    def strays(self, percent):
        """Whether to leave the buffers, shapes and dtypes that the kernel already has."""
        return self.chance(5 if self.dense else percent)

    def any_dtype(self, storage=False):
        if not self.strays(30):
            return self.dtype
        return self.pick(("float32", "int32") * 2 + FLOATS + INTEGERS + (STORAGE_ONLY if storage else ()))

    def write(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, header, *names):
        """An indented block. What is declared inside it goes out of scope at its end."""
        self.write(header)
        before = list(self.names), list(self.visible)
        self.names += names
        self.depth += 1
        yield
        self.depth -= 1
        self.names = before[0]
        self.visible = [b for b in self.visible if b in before[1] or b.data]

    @contextlib.contextmanager
    def macro(self):
        """Moves what is written inside to a `T.macro`, whose parameters are the outer names that it uses."""
        start, name = len(self.lines), self.fresh("macro")
        outer = [*(n.text for n in self.names), *(b.name for b in self.visible)]
        variables = [n.text for n in self.names if n.depth is not None]
        with self.block(""):
            yield
        body = [line[4 * self.depth :] for line in self.lines[start + 1 :]]
        words = set(re.findall(r"\w+", " ".join(body)))
        used = [n for n in dict.fromkeys([*outer, *(b.name for b in self.shared), *self.scalars, "bx"]) if n in words]
        parameters = ", ".join(n + ": T.Ref" * (n in variables) for n in used)
        self.macros.append("\n".join(["@T.macro", f"def {name}({parameters}):", *body, "\n\n"]))
        del self.lines[start:]
        self.write(f"{name}({', '.join(used)})")

    def new_tensor(self, shape, dtype, data=None):
        """A global tensor that the caller copies to or from by itself."""
        self.tensors.append(Buffer(self.fresh("G"), tuple(shape), dtype, data or self.data))
        return self.tensors[-1]

    def new_shared(self, shape, dtype, data=None, stem="a"):
        """A UB buffer of the kernel, which `data` fills from global memory unless it is empty."""
        buffer = Buffer(self.fresh(stem), tuple(shape), dtype, self.data if data is None else data)
        self.shared.append(buffer)
        assume(sum(math.prod(b.shape) * np.dtype(b.dtype).itemsize for b in self.shared) <= UB_BUDGET)
        if buffer.data in VALUES:
            self.visible.append(buffer)
        return buffer

    def scalar(self, name, dtype, value):
        """A scalar parameter of the kernel."""
        self.scalars.setdefault(name, (dtype, value))
        return name

    def source(self):
        """A Python module with the kernel `main`, its `ARGUMENTS`, and the `TOLERANCES` of its inexact outputs.

        Each of `notes` becomes a constant of the module; `oracle.py` says what they mean.
        """
        # TileLang's scheduler takes seconds over a loop of many copies, and far fewer are too many for a pipeline.
        copies = sum(bool(buffer.data) + buffer.written for buffer in self.shared)
        may_loop = copies <= 7 and not self.tensors
        cores, tiles = self.cores, self.pick((1,) * 5 + (3,)) if may_loop else 1
        # In an uneven kernel the last core has one tile less, which may leave it none. Stock runs such a loop once.
        uneven = cores > 1 and may_loop and (tiles > 1 or "STOCK" not in self.notes) and self.chance(30)
        trips = f"T.ceildiv({cores * tiles - 1} - bx, {cores})" if uneven else tiles
        slot = "bx" if trips == 1 else "t" if cores == 1 else f"t * {cores} + bx"
        lead = (cores * tiles,) if cores * tiles > 1 else ()
        parameters, arguments, tolerances, loads, stores = [], [], {}, [], []

        def tensor(name, buffer, data, lead=lead):
            function, _, extra = data.partition(":")
            shape = lead + buffer.shape
            parameters.append(f'{name}: T.Tensor({shape}, "{buffer.dtype}")')
            arguments.append(f'data.{function}({shape}, "{buffer.dtype}", {len(arguments)}{extra and ", " + extra})')
            return f"{name}[{slot}{', :' * len(buffer.shape)}]" if lead else name

        for buffer in self.shared:
            if buffer.data:
                loads.append(f"T.copy({tensor(buffer.name.upper(), buffer, buffer.data)}, {buffer.name})")
            if buffer.written:
                if buffer.tolerance:
                    tolerances[len(arguments)] = buffer.tolerance
                stores.append(f"T.copy({buffer.name}, {tensor(buffer.name.upper() + '_out', buffer, 'tame')})")
        for buffer in self.tensors:
            tensor(buffer.name, buffer, buffer.data, lead=())
        assume(stores or self.tensors)
        for name, (dtype, value) in self.scalars.items():
            parameters.append(f"{name}: T.{dtype}")
            arguments.append(f'float("{value}")' if dtype == "float32" else repr(value))
        body = [*loads, *self.lines, *stores]
        if trips != 1:
            pipelined = copies <= 5 and self.chance(70)
            loop = f"T.Pipelined({trips}, num_stages=2)" if pipelined else f"T.serial({trips})"
            body = [f"for t in {loop}:", *("    " + line for line in body)]
        body = [f'{b.name} = T.alloc_shared({b.shape}, "{b.dtype}")' for b in self.shared] + body
        return _MODULE.format(
            parameters=", ".join(parameters),
            cores=cores,
            body="\n".join(" " * 8 + line for line in body),
            arguments=", ".join(arguments),
            tolerances=tolerances,
            macros="".join(self.macros),
            notes="".join(f"{name} = {value!r}\n" for name, value in self.notes.items()),
        )


_MODULE = """\
import tilelang.ascend.language as T

from tests.fuzz import data
from tilelang_pto import tile


{macros}@T.prim_func
def main({parameters}):
    with T.Kernel({cores}) as bx:
{body}


ARGUMENTS = [{arguments}]
TOLERANCES = {tolerances}
{notes}"""
