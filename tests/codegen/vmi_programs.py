"""Random hand-written `T.vmi` kernels. They mix widths, lane counts and addresses, so that layouts must change."""

import random

import numpy as np
import tilelang.ascend.language as T
from tvm import tirx
from tvm.tirx.script.builder.ir import bind

from tilelang_pto import isa
from tilelang_pto.isa.conversions import CONVERSIONS
from tilelang_pto.isa.types import FROM_TVM, TVM_NAMES, is_integer, itemsize

_DTYPES = [dtype for dtype in TVM_NAMES if dtype != "bool" and itemsize(dtype) <= 4]
_LANES = (1, 2, 4, 8, 64, 64, 128, 128, 256, 256)
_INPUT_BYTES, _SLOT_BYTES, _MOST_STORES = 8192, 2304, 40
_CONVERSIONS = {pair: options for pair, options in CONVERSIONS.items() if set(pair) <= set(_DTYPES)}


def _dtype(value):
    return FROM_TVM[str(value.dtype.with_lanes(1))]


class _Author:
    """Each method is one step. It adds values to the pool, or stores one in a slot of its own."""

    def __init__(self, seed, source, target, n):
        self.random, self.n = random.Random(seed), n
        self.sources, self.targets = (
            {dtype: T.view(buffer, (buffer.shape[0] // itemsize(dtype),), TVM_NAMES[dtype]) for dtype in _DTYPES}
            for buffer in (source, target)
        )
        self.values, self.masks, self.stores = [], [], 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def add(self, *values):
        self.values += map(bind, values)
        return self.values[-1]

    def value(self, lanes=_LANES, dtypes=_DTYPES):
        """A recent value of such a type, or a new load."""
        known = [x for x in self.values[-6:] if x.dtype.lanes in lanes and _dtype(x) in dtypes]
        if known and self.random.random() < 0.85:
            return self.pick(*known)
        lanes, dtype = self.pick(*lanes), self.pick(*dtypes)
        return self.add(T.vmi.vload(self.sources[dtype][self.offset(dtype)], size=lanes))

    def like(self, x):
        return self.value([x.dtype.lanes], [_dtype(x)])

    def offset(self, dtype, aligned=False):
        unit = isa.BLOCK_BYTES // itemsize(dtype)
        return self.pick(0, unit, (self.n & 3) * unit, *(() if aligned else (1, unit - 1, self.n & 31)))

    def mask(self, lanes):
        known = [mask for mask in self.masks if mask.dtype.lanes == lanes]
        if lanes > 1 and known and self.random.random() < 0.6:
            return self.pick(*known)
        groups = self.pick(None, None, None, 2, 8) if lanes >= 64 else None
        most = lanes // (groups or 1)
        count = self.pick(most, most, self.random.randint(0, most), self.n - self.random.randint(-most, 40))
        return bind(T.vmi.create_mask(count, size=lanes, group=groups))

    def slot(self, dtype, aligned=False):
        self.stores += 1
        return self.targets[dtype][(self.stores - 1) * _SLOT_BYTES // itemsize(dtype) + self.offset(dtype, aligned)]

    def convert(self):
        x = self.value()
        (_, to), options = self.pick(*(item for item in _CONVERSIONS.items() if item[0][0] == _dtype(x)))
        rounding, saturate = self.pick(None, *options.roundings[:3]), self.pick(*options.saturations or [None])
        self.add(T.vmi.vcvt(x, TVM_NAMES[to], rounding=rounding, saturate=saturate))

    def compute(self):
        name = self.pick("vadd", "vsub", "vmul", "vmax", "vxor", "vand", "vabs", "vnot", "vadds", "vshrs", "vmula")
        x = self.value(dtypes=[dtype for dtype in _DTYPES if dtype in isa.INSTRUCTIONS[name].dtypes])
        mask = self.mask(x.dtype.lanes) if name != "vmula" else T.vmi.create_mask(x.dtype.lanes, size=x.dtype.lanes)
        kinds = [operand.kind for operand in isa.INSTRUCTIONS[name].operands[1:-1]]
        scalar = tirx.const(3, x.dtype.with_lanes(1))
        others = [scalar if kind in (isa.Kind.SCALAR, isa.Kind.COUNT) else self.like(x) for kind in kinds]
        self.add(getattr(T.vmi, name)(x, *others, mask))

    def compare(self):
        x = self.value(_LANES[1:], [dtype for dtype in _DTYPES if dtype in isa.INSTRUCTIONS["vcmp"].dtypes])
        lanes, zero = x.dtype.lanes, tirx.const(0, x.dtype.with_lanes(1))
        if self.pick(True, False):
            mask = T.vmi.vcmp(x, self.like(x), self.mask(lanes), self.pick("lt", "ge"))
        else:
            mask = T.vmi.vcmps(x, zero, self.mask(lanes), "gt")
        self.masks.append(bind(self.pick(mask, T.vmi.vnot(mask), T.vmi.vxor(mask, self.mask(lanes)))))
        chosen = self.value([lanes])
        self.add(T.vmi.vsel(self.masks[-1], chosen, self.like(chosen)))

    def reduce(self):
        x = self.value(_LANES[3:], ["f32", "f16", "si32", "ui32", "si16", "ui16"])
        call = self.pick(T.vmi.vcmax, T.vmi.vcmin, *[T.vmi.vcadd] * is_integer(_dtype(x)))
        self.add(call(x, self.mask(x.dtype.lanes), group=self.pick(None, 2, 4, 8)))

    def broadcast(self):
        x = self.value(_LANES[:4])
        lanes = self.pick(*(lanes for lanes in _LANES if lanes >= x.dtype.lanes))
        self.add(T.vmi.vbrc(x, size=lanes, group=x.dtype.lanes if x.dtype.lanes > 1 else None))

    def count(self):
        dtype = self.pick("int32", "int16", "int8", "float32", "float16")
        base = self.pick(tirx.const(5, dtype), tirx.Cast(dtype, self.n))
        self.add(T.vmi.vci(base, size=self.pick(*_LANES), order=self.pick(None, None, "DESC")))

    def interleave(self):
        x = self.value(_LANES[1:])
        everywhere = T.vmi.create_mask(x.dtype.lanes, size=x.dtype.lanes)
        self.add(*self.pick(T.vmi.vintlv, T.vmi.vdintlv)(x, self.like(x), everywhere))

    def retype(self):
        x = self.value()
        size, width = x.dtype.lanes * itemsize(_dtype(x)), itemsize(_dtype(x))
        form = self.pick("cast", "cast", "unzip" if width > 1 else "zip", "zip" if width < 4 else "unzip")
        if form == "unzip":
            self.add(*T.vmi.vunzip(x))
        elif form == "zip":
            self.add(T.vmi.vzip(x, self.like(x)))
        else:
            to = self.pick(*(to for to in _DTYPES if is_integer(to) and size / itemsize(to) in _LANES))
            self.add(T.vmi.vinterpret_cast(x, TVM_NAMES[to]))

    def index(self):
        offsets = self.value(_LANES[4:], ["ui32", "ui16"])
        lanes, width, limit = (
            offsets.dtype.lanes,
            itemsize(_dtype(offsets)),
            tirx.const(63, offsets.dtype.with_lanes(1)),
        )
        offsets = bind(T.vmi.vand(offsets, T.vmi.vbrc(limit, size=lanes)))
        dtype = self.pick(*(dtype for dtype in _DTYPES if itemsize(dtype) == width))
        if lanes * width <= isa.REGISTER_BYTES and self.pick(True, False):
            self.add(T.vmi.vselr(self.value([lanes], [dtype]), offsets))
        else:
            self.add(T.vmi.vgather(self.sources[dtype][0], offsets, self.mask(lanes)))

    def load_rows(self):
        lanes, groups, stride = self.pick((64, 8, 16), (128, 8, 24), (256, 8, 40), (128, 2, 72), (8, 8, 8), (64, 4, 24))
        source = self.sources["f32"][self.offset("f32", aligned=True)]
        in_blocks = T.vmi.vload(source, size=64, block_stride=self.pick(0, 1, 3))
        self.add(self.pick(T.vmi.vload(source, size=lanes, group=groups, stride=stride), in_blocks))

    def carry(self):
        x = self.value()
        variable = T.vmi.alloc_var(x.dtype.with_lanes(1), size=x.dtype.lanes)
        other = self.like(x)
        T.buffer_store(variable, x, [0])
        with T.If(self.n > self.pick(3, 30)), T.Then():
            T.buffer_store(variable, other, [0])
        self.add(variable[0])

    def store(self):
        x = self.pick(*self.values[-2:])
        lanes, dtype = x.dtype.lanes, _dtype(x)
        form = self.pick("plain", "plain", "masked", "apart")
        if form == "masked" and lanes > 1:
            T.evaluate(T.vmi.vstore(x, self.slot(dtype, aligned=True), self.mask(lanes)))
        elif form == "apart" and 1 < lanes <= 8:
            T.evaluate(T.vmi.vstore(x, self.slot(dtype), group=lanes, stride=3))
        elif form == "apart" and lanes * itemsize(dtype) == isa.REGISTER_BYTES:
            T.evaluate(T.vmi.vstore(x, self.slot(dtype, aligned=True), block_stride=2))
        else:
            T.evaluate(T.vmi.vstore(x, self.slot(dtype)))

    def write(self, stores):
        steps = [self.convert] * 4 + [self.compute, self.compare, self.reduce, self.broadcast] * 2
        steps += [self.count, self.interleave, self.retype, self.index, self.load_rows, self.carry]
        while self.stores < stores:
            self.values, self.masks = [], []
            for _ in range(self.random.randint(1, 6)):
                self.pick(*steps)()
                if self.stores < stores - 1 and self.random.random() < 0.25:
                    self.store()
            self.store()


def program(seed, stores=_MOST_STORES):
    """A kernel and its arguments. No byte of the input has its bit 6 on, so that every float is small and finite."""
    size = stores * _SLOT_BYTES

    @T.prim_func
    def main(X: T.Tensor((_INPUT_BYTES,), "uint8"), Y: T.Tensor((size,), "uint8"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((_INPUT_BYTES,), "uint8")
            y = T.alloc_shared((size,), "uint8")
            T.copy(X, x)
            T.copy(Y, y)
            with T.SimdVF():
                _Author(seed, x, y, n).write(stores)
            T.copy(y, Y)

    chance = np.random.default_rng(seed)
    return main, [chance.integers(0, 256, _INPUT_BYTES, np.uint8) & 0xBF, np.full(size, 0x5A, np.uint8), 5 + seed % 32]
