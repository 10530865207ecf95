"""Every `T.simd` call and mode, each with its result in NumPy. The kernel's scalar `n` is 5."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import tilelang.ascend.language as T

from tests.simd.harness import FP4, Case, S, lanes, registers, storage, variable, viewed, zeroing

F32, F16, BF16, E4M3, E5M2, E8M0 = "float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e8m0fnu".split()
I8, U8, I16, U16, I32, U32, I64, U64 = (f"{kind}{bits}" for bits in (8, 16, 32, 64) for kind in ("int", "uint"))
MERGING = "MODE_MERGING"
POSITIVE = np.arange(1, 200) / 8


def raw(x):
    return x.view(f"u{x.itemsize}")


def front(values, like):
    values = np.atleast_1d(values)
    return np.pad(values, (0, like.nbytes // values.itemsize - len(values)))


def call(name, *args, **keywords):
    """Looks the function up when it is called, so that a test can count the calls."""
    return getattr(S, name)(*args, **keywords)


def binary(name, **keywords):
    return lambda a, b, m: call(name, a, b, m, **keywords)


def unary(name, *scalars, **keywords):
    return lambda a, b, m: call(name, a, *scalars, m, **keywords)


def in_place(name, *scalars, **keywords):
    def compute(a, b, m):
        acc = variable(a)
        T.evaluate(call(name, acc[0], b, *(scalars or [b]), m, **keywords))
        return acc[0]

    return compute


def merging(compute):
    """`compute` merges into a register that holds `b`."""

    def merged(a, b, m):
        kept = variable(b)
        T.buffer_store(kept, compute(a, b, m), [0])
        return kept[0]

    return merged


def truncated(a, b):
    return [int(Fraction(int(x), int(y))) for x, y in zip(a, b, strict=True)]


def dividing(dtype):
    info = np.iinfo(dtype)
    dividends = np.resize([info.max, info.max - 1, info.min, 7, info.min + 7, info.max // 2 + 1, 0], lanes(dtype))
    divisors = np.resize([1, 2, 3, info.max, info.max // 2 + 1, info.min or 9, info.min + 5, 7], lanes(dtype))
    return np.concatenate([dividends, divisors])


def counts(dtype):
    """Values, and then shift counts up to beyond the width."""
    return np.concatenate([np.arange(lanes(dtype)) * 37 - 900, np.arange(lanes(dtype)) * 5 % 71])


def shifted(move):
    return lambda a, b: np.array([move(int(x), int(n)) % 2**64 for x, n in zip(a, b, strict=True)], np.uint64)


ARITHMETIC = {
    **{
        f"{name} {dtype}": zeroing(dtype, binary(name), function)
        for name, function, dtypes in (
            ("vadd", np.add, (BF16, I8, I64)),
            ("vsub", np.subtract, (F16, U64)),
            ("vmul", np.multiply, (BF16, U16)),
            ("vmax", np.maximum, (F32, U8)),
            ("vmin", np.minimum, (BF16, I16)),
            ("vabsdif", lambda a, b: abs(a - b), (F16,)),
            ("vprelu", lambda a, b: np.where(a > 0, a, a * b), (F32,)),
            ("vdiv", np.divide, (F32, F16)),
            ("vand", lambda a, b: (raw(a) & raw(b)).view(a.dtype), (BF16, E4M3, I64)),
            ("vor", lambda a, b: (raw(a) | raw(b)).view(a.dtype), (F32, FP4)),
            ("vxor", lambda a, b: (raw(a) ^ raw(b)).view(a.dtype), (F16, E8M0)),
        )
        for dtype in dtypes
    },
    **{f"vdiv {t}": zeroing(t, binary("vdiv"), truncated, data=dividing(t)) for t in (I16, U16, I32, U32)},
    **{
        f"{name} {dtype}": zeroing(dtype, binary(name), shifted(move), data=counts(dtype))
        for name, move in (("vshl", operator.lshift), ("vshr", operator.rshift))
        for dtype in (I8, U32, I64)
    },
    "vshls": zeroing(U16, unary("vshls", 3), lambda a, b: a << 3),
    "vshrs past the width": zeroing(I16, unary("vshrs", 20), lambda a, b: a >> 15),
    "vadds": zeroing(I8, unary("vadds", -3), lambda a, b: a - 3),
    "vmuls": zeroing(BF16, unary("vmuls", 3), lambda a, b: a * 3),
    "vmaxs": zeroing(F16, unary("vmaxs", 0.5), lambda a, b: np.maximum(a, 0.5)),
    "vmins of a cast": zeroing(
        F32, unary("vmins", T.Cast(F32, T.Cast(I32, T.float32(1.7)))), lambda a, b: np.fmin(a, 1)
    ),
    "vlrelu": zeroing(F16, unary("vlrelu", 0.5), lambda a, b: np.where(a > 0, a, a / 2)),
    "vabs": zeroing(I8, unary("vabs"), lambda a, b: abs(a)),
    "vneg": zeroing(F16, unary("vneg"), lambda a, b: -a),
    "vrelu": zeroing(I32, unary("vrelu"), lambda a, b: np.maximum(a, 0)),
    **{f"vnot {t}": zeroing(t, unary("vnot"), lambda a, b: (~raw(a)).view(a.dtype)) for t in (BF16, E5M2, U64)},
    **{
        f"{name} {precision}": zeroing(
            F32, unary(name, precision=precision), lambda a, b, f=function: f(a), data=POSITIVE, rtol=3e-7
        )
        for name, function in (("vexp", np.exp), ("vln", np.log), ("vsqrt", np.sqrt))
        for precision in ("ftz_true", "ftz_false")
    },
    "vexpdif": zeroing(F32, binary("vexpdif"), lambda a, b: np.exp(a - b), rtol=3e-7),
    "vmula": zeroing(I32, in_place("vmula"), lambda a, b: a + b * b),
    "vmadd": zeroing(F32, in_place("vmadd"), lambda a, b: a * b + b),
    "vaxpy": zeroing(F16, in_place("vaxpy", 2), lambda a, b: a + 2 * b),
    "vmull": zeroing(I32, lambda a, b, m: S.vmull(a, b, m)[1], lambda a, b: a.astype(I64) * b >> 32),
    "vaddc": zeroing(U32, lambda a, b, m: S.vaddc(a, b, m)[1], np.add),
    "vsubc": registers(U32, lambda a, b, m: S.vsel(a, b, S.vsubc(a, b)[0]), lambda a, b, m: np.maximum(a, b)),
    "vaddcs": registers(U32, lambda a, b, m: S.pair_get(S.vaddcs(a, b, m), 1), lambda a, b, m: a + b + m),
    "vsubcs": registers(U32, lambda a, b, m: S.vsubcs(a, b, m)[1], lambda a, b, m: a - b - ~m),
    **{
        f"vcmp {op}": registers(
            I8,
            lambda a, b, m, op=op: S.vsel(a, S.vnot(a), S.vcmp(a, b, m, op)),
            lambda a, b, m, op=op: np.where(m & getattr(operator, op)(a, b), a, ~a),
            data=np.arange(7) % 3 - 1,
        )
        for op in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    "vcmps": registers(
        BF16, lambda a, b, m: S.vsel(a, b, S.vcmps(a, 1, m)), lambda a, b, m: np.where(m & (a < 1), a, b)
    ),
    **{
        f"merging {name} {dtype}": registers(
            dtype, merging(compute), lambda a, b, m, f=function: np.where(m, np.array(f(a, b)).astype(a.dtype), b)
        )
        for name, dtype, compute, function in (
            ("vadd", F32, binary("vadd", mode=MERGING), np.add),
            ("vadd", I64, binary("vadd", mode=MERGING), np.add),
            ("vdiv", U16, binary("vdiv", mode=MERGING), np.floor_divide),
            ("vadds", F32, unary("vadds", T.Cast(F32, T.Cast(I32, T.float32(1.7))), mode=MERGING), lambda a, b: a + 1),
            ("vdupv", E4M3, unary("vdupv", mode=MERGING), lambda a, b: a[0]),
            ("vdup", BF16, lambda a, b, m: S.vdup(2, BF16, m, MERGING), lambda a, b: 2),
        )
    },
    "merging vmula": registers(F32, in_place("vmula", mode=MERGING), lambda a, b, m: np.where(m, a + b * b, a)),
    "merging vcadd": registers(F32, merging(unary("vcadd", mode=MERGING)), lambda a, b, m: np.r_[a[m].sum(), b[1:]]),
}


def extreme(pick):
    def expected(a, b, m):
        value = pick(a[m])
        return front(np.array([raw(value), np.argmax(m & (a == value))], raw(a).dtype), a)

    return expected


def grouped(reduce, identity, groups):
    return lambda a, b, m: front(reduce(np.where(m, a, a.dtype.type(identity)).reshape(groups, -1), axis=1), a)


def histogram(name, part, count):
    def compute(a, b, m):
        bins = variable(S.vdup(1, U16))
        T.evaluate(call(name, bins[0], a, m, part))
        return bins[0]

    return registers(
        U8, compute, lambda a, b, m: np.array([1 + count(a[m], k + 128 * part).sum() for k in range(128)], U16)
    )


def interleaved(a, b):
    return np.stack([a, b], axis=1).ravel()


def index(dtype):
    """Lane numbers from the last down, as wide as `dtype`."""
    bits = 8 * storage(dtype).itemsize
    return viewed(S.vci(0, f"int{bits}", "DEC_ORDER"), f"uint{bits}")


def scalar(dtype, value, expected):
    def run(x, y, n):
        T.evaluate(S.vsts(y[0], S.vdup(value(n), dtype)))

    return Case(dtype, run, lambda x: np.full(lanes(dtype), expected, storage(dtype)))


ACROSS = {
    "vcadd": registers(F32, unary("vcadd"), lambda a, b, m: front(a[m].sum(), a)),
    "vcadd widens": registers(I16, unary("vcadd"), lambda a, b, m: front(a[m].sum(dtype=I32), a)),
    "vcmax": registers(F16, unary("vcmax"), extreme(np.max)),
    "vcmin": registers(U32, unary("vcmin"), extreme(np.min)),
    "vcgadd": registers(F32, unary("vcgadd"), grouped(np.sum, 0, 8)),
    "vcgmax": registers(U16, unary("vcgmax"), grouped(np.max, 0, 8)),
    "vcgmin": registers(F32, unary("vcgmin"), grouped(np.min, np.inf, 8)),
    "vcpadd": registers(F16, unary("vcpadd"), grouped(np.sum, 0, 64)),
    "dhistv2": histogram("dhistv2", 1, np.equal),
    "chistv2": histogram("chistv2", 0, np.less_equal),
    **{
        f"{name} {dtype}": registers(dtype, compute, expected)
        for name, compute, expected in (
            ("vsqz", unary("vsqz", mode="MODE_NO_STORED"), lambda a, b, m: front(raw(a)[m], a)),
            ("vsel", binary("vsel"), lambda a, b, m: np.where(m, a, b)),
            ("vdupv", unary("vdupv", pos="POS_HIGHEST"), lambda a, b, m: raw(a)[-1] * m),
            ("vintlv", lambda a, b, m: S.vintlv(a, b)[1], lambda a, b, m: interleaved(a, b)[len(a) :]),
            ("vdintlv", lambda a, b, m: S.vdintlv(a, b)[1], lambda a, b, m: np.concatenate([a, b])[1::2].copy()),
        )
        for dtype in (BF16, E4M3, FP4)
    },
    "vsel int64": registers(I64, binary("vsel"), lambda a, b, m: np.where(m, a, b)),
    **{
        f"vselr {t}": registers(t, lambda a, b, m, t=t: S.vselr(a, index(t)), lambda a, b, m: a[::-1].copy())
        for t in (F32, I16, E8M0)
    },
    **{
        f"vusqz {t}": registers(t, lambda a, b, m, t=t: S.vusqz(m, t), lambda a, b, m: (m.cumsum() - m).astype(a.dtype))
        for t in (I8, U32)
    },
    "vpack": registers(U16, lambda a, b, m: S.vpack(a), lambda a, b, m: front(a.astype(U8), a)),
    "vpack of floats": registers(F32, lambda a, b, m: S.vpack(a), lambda a, b, m: front(raw(a).astype(U16), a)),
    "vpack keeps the sign": registers(
        I32, lambda a, b, m: S.vmaxs(S.vpack(a, 1), 0), lambda a, b, m: np.r_[a * 0, a].astype(I16).clip(0)
    ),
    "vunpack": registers(I8, lambda a, b, m: S.vunpack(a, 1), lambda a, b, m: a[128:].astype(I16)),
    "vci": registers(F16, lambda a, b, m: S.vci(1.5, F16), lambda a, b, m: np.arange(128, dtype=F16) + 1.5),
    "vdup": zeroing(F32, lambda a, b, m: S.vdup(3, F32, m), lambda a, b: 3),
    "vdup of a float as integers": scalar(I16, lambda n: -2.75, -2),
    "vdup of a variable as floats": scalar(F32, lambda n: T.Cast(F32, n), 5),
    "vdup through a narrow type": scalar(I32, lambda n: T.Cast(I32, T.Cast(I8, n * 51)), -1),
    "vdup fp8": scalar(E4M3, lambda n: -1.5, -1.5),
    "vdup e8m0": scalar(E8M0, lambda n: 4.0, 4),
    "vdup e8m0 of zero": scalar(E8M0, lambda n: 0.0, 2.0**-127),
    "vdup fp4": scalar(FP4, lambda n: 1.5, 0x33),
    "vdup int64": scalar(I64, lambda n: T.int64(-(2**40) - 3), -(2**40) - 3),
    "vdup of a long variable": scalar(I64, lambda n: T.Cast(I64, n) * -(2**30), -5 * 2**30),
}


def predicate(compute, expected):
    """`compute` takes three predicates from UB and gives one. `expected` does the same on arrays of 256 bits."""

    def run(x, y, n):
        T.evaluate(S.pst(y[0], compute(*(S.pld(x[32 * k]) for k in range(3)), n)))

    def packed(x):
        return np.packbits(expected(*np.unpackbits(x[:96], bitorder="little").reshape(3, -1) > 0), bitorder="little")

    return Case(U8, run, packed)


BIT = np.arange(256)
PATTERNS = {"ALL": BIT >= 0, "ALLF": BIT < 0, "H": BIT < 128, "Q": BIT < 64, "VL3": BIT < 6, "M4": BIT % 8 == 0}


@T.macro
def widening(n):
    mask = S.alloc_var("bool")
    mask = S.pset(32, "PAT_VL1")
    for _ in range(n):
        mask = S.por(mask, S.pset(8, "PAT_VL3"), S.pset(8))
    return mask


PREDICATES = {
    **{
        f"{name} {pattern}": predicate(
            lambda p, q, r, n, name=name, pattern=pattern: call(name, 16, f"PAT_{pattern}"),
            lambda p, q, r, bits=bits: bits & (BIT % 2 == 0),
        )
        for name in ("pset", "pge")
        for pattern, bits in PATTERNS.items()
    },
    "update_mask": predicate(lambda p, q, r, n: S.update_mask(n, 8), lambda p, q, r: BIT < 5),
    "update_mask 64": predicate(lambda p, q, r, n: S.update_mask(n, 64), lambda p, q, r: (BIT < 40) & (BIT % 4 == 0)),
    "pand": predicate(lambda p, q, r, n: S.pand(p, q, r), lambda p, q, r: p & q & r),
    "por": predicate(lambda p, q, r, n: S.por(p, q, r), lambda p, q, r: (p | q) & r),
    "pxor": predicate(lambda p, q, r, n: S.pxor(p, q, r), lambda p, q, r: (p ^ q) & r),
    "pnot": predicate(lambda p, q, r, n: S.pnot(p, r), lambda p, q, r: ~p & r),
    "vnot of a predicate": predicate(lambda p, q, r, n: S.vnot(p, r), lambda p, q, r: ~p & r),
    "pand of two widths": predicate(
        lambda p, q, r, n: S.pand(S.pset(32), p, q), lambda p, q, r: p & q & (BIT % 4 == 0)
    ),
    "pnot of a wide one": predicate(lambda p, q, r, n: S.pnot(S.pset(32), S.pset(8)), lambda p, q, r: BIT % 4 > 0),
    "a variable that changes its width": predicate(lambda p, q, r, n: widening(n), lambda p, q, r: BIT < 3),
    "psel": predicate(lambda p, q, r, n: S.psel(p, q, r), lambda p, q, r: np.where(r, p, q)),
    "ppack": predicate(lambda p, q, r, n: S.ppack(p, 1), lambda p, q, r: np.r_[BIT[:128] < 0, p[::2]]),
    "punpack": predicate(lambda p, q, r, n: S.punpack(p, 1), lambda p, q, r: interleaved(p[128:], BIT[:128] < 0)),
    "pintlv": predicate(lambda p, q, r, n: S.pintlv(p, q, 8)[1], lambda p, q, r: interleaved(p, q)[256:]),
    "pdintlv": predicate(lambda p, q, r, n: S.pdintlv(p, q, 8)[1], lambda p, q, r: np.r_[p, q][1::2]),
}


def load(dtype, dist, expected, start=0):
    def run(x, y):
        register = S.vld(x[start], dist)
        T.evaluate(S.vsts(y.bytes[0], viewed(register, U8)))

    return Case(dtype, run, lambda x: np.ascontiguousarray(expected(x[start:])))


def store(dtype, dist, bits, expected):
    """Its mask has the first three lanes of `bits` bits."""

    def run(x, y):
        T.evaluate(S.vsts(y[0], S.vld(x[0]), S.pset(bits, "PAT_VL3"), dist))

    return Case(dtype, run, lambda x: np.ascontiguousarray(expected(x)))


def pairs(dtype):
    def run(x, y):
        even, odd = S.vld2(x[0])
        T.evaluate(S.vst2(y[0], odd, even))

    return Case(dtype, run, lambda x: x.reshape(-1, 2)[:, ::-1].ravel())


def predicate_modes(loads, stores, expected):
    def run(x, y):
        T.evaluate(S.pst(y[0 if stores == "NORM" else 4], S.pld(x[4 if loads == "US" else 8], loads), stores))

    def packed(x):
        bits = expected(np.unpackbits(raw(x[4 if loads == "US" else 8 :]).view(U8), bitorder="little"))
        return np.pad(np.packbits(bits, bitorder="little"), (16 * (stores == "PK"), 0))

    return Case(U32, run, packed)


def gather(dtype):
    bits = max(16, 8 * storage(dtype).itemsize)

    def run(x, y):
        register = S.vgather2(x[0], index(f"int{bits}"))
        T.evaluate(S.vsts(y.bytes[0], viewed(register, U8)))

    return Case(dtype, run, lambda x: raw(x)[: 2048 // bits][::-1].astype(f"uint{bits}"))


def scatter(dtype):
    bits = max(16, 8 * storage(dtype).itemsize)

    def run(x, y):
        T.evaluate(S.vscatter(S.vld(x[0]), y[0], index(f"int{bits}")))

    return Case(dtype, run, lambda x: x[: lanes(dtype) : lanes(dtype) * bits // 2048][::-1].copy())


def gather_blocks(x, y):
    T.evaluate(S.vsts(y[0], S.vgatherb(x[0], viewed(S.vmuls(S.vci(0, I32), 64), U32))))


@T.macro
def moving_pointers(x, y):
    source, target = S.make_ubuf_ptr(x[0], F16), S.make_ubuf_ptr(y[0], F16)
    register = S.alloc_var(F16)
    for _ in range(2):
        S.mem_bar("VST_VLD")
        register, source = S.vld(source, post_inc=128)
        target = S.vsstb(register, target, 2 << 16 | 1, update=True)


MEMORY = {
    **{f"NORM {t}": load(t, "NORM", lambda x, t=t: x[: lanes(t)]) for t in (I64, E8M0, FP4)},
    "BRC": load(F16, "BRC_B16", lambda x: x[:1].repeat(128), start=3),
    "BRC of wider lanes": load(U8, "BRC_B32", lambda x: np.tile(x[:4], 64), start=4),
    "US": load(U8, "US_B8", lambda x: x[:128].repeat(2)),
    "DS": load(BF16, "DS_B16", lambda x: x[::2]),
    "UNPK": load(U32, "UNPK_B32", lambda x: x[:32].astype(U64)),
    "UNPK by its elements": load(U8, "UNPK_B16", lambda x: x[:128].astype(U16)),
    "UNPK4": load(FP4, "UNPK4_B8", lambda x: x[:64].astype(U32)),
    "BLK": load(F32, "BLK", lambda x: np.tile(x[:8], 8), start=8),
    "E2B": load(F16, "E2B_B16", lambda x: x[:8].repeat(16), start=8),
    **{f"store {t}": store(t, "NORM_B32", 8 * storage(t).itemsize, lambda x: x[:3]) for t in (E4M3, BF16, F32, I64)},
    "store under a wider mask": store(U16, "NORM_B16", 32, lambda x: x[:5] * (np.arange(5) % 2 == 0)),
    "ONEPT": store(F16, "ONEPT_B32", 16, lambda x: x[:1]),
    "PK_B16": store(U8, "PK_B16", 16, lambda x: x[:6:2]),
    "PK_B32": store(BF16, "PK_B32", 32, lambda x: x[:6:2]),
    "PK_B64": store(U32, "PK_B64", 64, lambda x: x[:6:2]),
    "PK4": store(E5M2, "PK4_B32", 32, lambda x: x[:12:4]),
    **{f"vld2 and vst2 {t}": pairs(t) for t in (E4M3, BF16, F32)},
    "pld US": predicate_modes("US", "NORM", lambda bits: bits[:128].repeat(2)),
    "pld DS": predicate_modes("DS", "NORM", lambda bits: bits[:512:2]),
    "pst PK": predicate_modes("NORM", "PK", lambda bits: bits[:256:2]),
    **{f"vgather2 {t}": gather(t) for t in (I8, E4M3, BF16, F32)},
    **{f"vscatter {t}": scatter(t) for t in (U8, E4M3, F16, I32)},
    **{f"vgatherb {t}": Case(t, gather_blocks, lambda x: x.reshape(16, -1)[::2].ravel()) for t in (BF16, FP4)},
    "moving pointers": Case(
        F16, lambda x, y: moving_pointers(x, y), lambda x: x.reshape(2, 8, 16).transpose(1, 0, 2).ravel()
    ),
}

ROUNDINGS = {
    "R": round,
    "A": lambda x: int(math.copysign(1, x)) * math.floor(abs(x) + Fraction(1, 2)),
    "F": math.floor,
    "C": math.ceil,
    "Z": math.trunc,
    "O": lambda x: math.floor(x) | (x.denominator > 1),
}


def converted(value, dtype, rounding, saturate):
    """One value, in exact arithmetic."""
    if "int" in dtype:
        info, whole = np.iinfo(dtype), ROUNDINGS[rounding](value)
        return min(max(whole, info.min), info.max) if saturate else (whole - info.min) % 2**info.bits + info.min
    info = ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype))
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    return math.copysign(min(abs(ROUNDINGS[rounding](value / step) * step), float(info.max)), value)


def conversion(source, target, part, rounding, saturate):
    """The lanes of the narrower type are at place `part` of each wider lane."""
    extremes = [2**60 + 2**36 + 1, -(2**60) - 2**36 - 1, 2**24 + 1, 2**40, -(2**31), 70000, 2049, 300]
    if "int" in source:
        data = np.array([*extremes, -129, -1, 0, 1, 77]).astype(source)
    else:
        data = np.array([2.5, -2.5, 3.5, 0.3, -1.7, 1.0625, 1.00048828125, 1.00390625, 5.1, 200, -300, 0, 1e-3])
    halved = lambda dtype: 1 + (FP4 in (source, target) and dtype == BF16)  # noqa: E731
    ratio = Fraction(lanes(source) // halved(source), lanes(target) // halved(target))

    def expected(a, b, m):
        a = a[part :: ratio.numerator] if ratio > 1 else a
        if source == FP4:
            a = interleaved(a & 15, a >> 4).view(ml_dtypes.float4_e2m1fn)
        values = [converted(Fraction(int(x) if "int" in source else float(x)), target, rounding, saturate) for x in a]
        if target == FP4:
            codes = np.array(values, ml_dtypes.float4_e2m1fn).view(U8)
            values = codes[::2] | codes[1::2] << 4
        result = np.zeros(lanes(target), storage(target))
        result[part if ratio < 1 else 0 :: ratio.denominator] = values
        return result

    def compute(a, b, m):
        return S.vcvt(a, target, round=f"ROUND_{rounding}", sat=saturate, part=part)

    return registers(
        source, compute, expected, data=[0x21, 0x43, 0x65, 0x97, 0xBA, 0xDC, 0xFE] if source == FP4 else data
    )


def conversions():
    """Each pair that `T.simd.vcvt` takes, with each of its parts. They take turns at rounding and saturating."""
    dtypes, found = (F32, F16, BF16, E4M3, E5M2, FP4, I8, U8, I16, U16, I32, U32, I64, U64), {}
    for source in dtypes:
        for target in dtypes:
            try:
                options = S.vcvt(T.Var("x", f"{source}x2"), target, T.Var("m", "boolx256")).args
            except ValueError:
                continue
            words = [option.value for option in list(options)[2:]]
            for part in range(4 if "PART_P0" in words else 2 if "PART_EVEN" in words else 1):
                turn = len(found)
                rounding = "RAZ"[turn % 3] if source == F32 and "float8" in target else "RAFCZ"[turn % 5]
                saturate = "RS_ENABLE" in words and ("int" not in source or turn % 2 == 0)
                found[f"{source} to {target} part {part}"] = conversion(source, target, part, rounding, saturate)
    return found | {f"rounding {mode}": conversion(F32, F16, 0, mode, True) for mode in ROUNDINGS}


GROUPS = {"arithmetic": ARITHMETIC, "across": ACROSS, "predicates": PREDICATES, "memory": MEMORY, "vcvt": conversions()}
