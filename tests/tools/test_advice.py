"""Each remark appears where it must, goes when its fix is applied or its line allows it, and raises no false alarm."""

import re
from pathlib import Path

import pytest

from tests.tools.advice_sources import explained, marked, ptodsl, saved, tilelang

F32 = 'T.cast({}, "float32")'.format


def each(statement, inputs, output="128", **settings):
    return tilelang(f"for i in T.Parallel(128):\n    {statement}  # here", inputs, output, **settings)


def halves(statement, dtype="float16", output="128"):
    return each(statement, {"a": f"128 {dtype}", "b": f"128 {dtype}"}, output)


def running_sum(dtype):
    body = f"""
    for i in T.Parallel(128):
        total = T.alloc_var("{dtype}")
        total = 0
        for k in T.serial(16):
            total += T.cast(a[k, i], "{dtype}")  # here
        y[i] = T.cast(total, "float32")
    """
    return tilelang(body, {"a": "16x128 float16"}, "128")


def sum_of_squares(square, total):
    body = f"""
    square = T.alloc_fragment((128,), "{square}")
    total = T.alloc_fragment((1,), "{total}")
    for i in T.Parallel(128):
        square[i] = T.cast(a[i], "{square}") * T.cast(a[i], "{square}")  # here
    T.reduce_sum(square, total)
    for i in T.Parallel(128):
        y[i] = a[i] * T.rsqrt(total[0])
    """
    return tilelang(body, {"a": "128 float16"}, "128 float16")


def reduced(dtype):
    body = f"""
    total = T.alloc_fragment((1,), "{dtype}")
    T.reduce_sum(a, total)  # here
    for i in T.Parallel(8):
        y[i] = T.cast(total[0], "float32")
    """
    return tilelang(body, {"a": "128 float16"}, "8")


def tiles(last, output):
    body = f't = T.alloc_fragment((128,), "float16")\ntile.mul(t, a, a)  # here\ntile.{last}(y, t)'
    return tilelang(body, {"a": "128 float16"}, output)


def rows(pitch):
    body = "for r, j in T.Parallel(8, 100):\n    y[r, j] = a[r, j] + b[j]  # here"
    return tilelang(body, {"a": f"8x{pitch}", "b": "100"}, "8x104")


def recurrence(width):
    body = f"for k in T.serial(32):\n    for i in T.Parallel({width}):  # here\n        y[i] = y[i] * 0.5 + a[k, i]"
    return tilelang(body, {"a": f"32x{width}"}, f"{width}")


def normalized(size):
    body = f"""
    e = T.alloc_fragment(({size},), "float32")  # here
    total = T.alloc_fragment((1,), "float32")
    for i in T.Parallel({size}):
        e[i] = T.tanh(a[i]) + 2
    T.reduce_sum(e, total)
    for i in T.Parallel({size}):
        y[i] = e[i] / total[0]
    """
    return tilelang(body, {"a": f"{size}"}, f"{size}")


def two_loops(between):
    body = f"""
    t = T.alloc_fragment((128,), "float32")  # here
    with T.SimdVF():
        for i in T.Parallel(128):
            t[i] = a[i] * 2
    {between}
        for i in T.Parallel(128):
            y[i] = t[i] + 1
    """
    return tilelang(body, {"a": "128"}, "128", region="")


def branch(condition, then, otherwise):
    body = f"""
    for k in T.serial(24):
        for i in T.Parallel(128):
            if {condition}:  # here
                y[k, i] = {then}
            else:
                y[k, i] = {otherwise}
    """
    return tilelang(body, {"a": "24x128", "flag": "24 int32"}, "24x128")


def shifted_rows(source):
    body = f"""
    for k in T.serial(1, 24):
        for i in T.Parallel(128):
            y[k, i] = {source}[k - 1, i + 8] * 2  # here
    """
    return tilelang(body, {"a": "24x136"}, "24x136")


def by_hand(body):
    return tilelang("v = T.vmi\nevery = v.create_mask(64, size=64)\n" + body, {"a": "40"}, "128")


def fenced(offset):
    return ptodsl(f"""
    v.vstore(v.vload(x, 0, size=64), y, 0, every)
    pto.mem_bar("VST_VLD")  # here
    v.vstore(v.vload(y, {offset}, size=64), y, 128, every)
    """)


def stepping(barrier_inside):
    inside, after = ("    ", "") if barrier_inside else ("", "for c in range(4):")
    return ptodsl(f"""
    for c in range(4):
        v.vstore(v.vload(x, c * 64, size=64), y, c * 64, every)
    {inside}pto.mem_bar("VST_VLD")  # here
    {after}
        v.vstore(v.vload(y, c * 64, size=64), y, 256 + c * 64, every)
    """)


def tail_sum(count):
    body = f"total = v.vcadd(v.vload(x, 64, size=64), v.create_mask({count}, size=64), reassoc=True)  # here"
    return ptodsl(f"{body}\nv.vstore(v.vbrc(total, size=64), y, 0, every)", elements=104)


def masked_maximum(mask):
    body = f"""
    tail = v.create_mask(40, size=64)
    value = v.vload(x, 0, size=64)
    peak = v.vcmax(v.vadd(value, value, tail), {mask})  # here
    v.vstore(v.vbrc(peak, size=64), y, 0, every)
    """
    return ptodsl(body)


def vmi_barrier(offset):
    return by_hand(f"""v.vstore(v.vbrc(T.float32(1), size=64), y[0], every)
T.simd.mem_bar("VST_VLD")  # here
v.vstore(v.vload(y[{offset}], size=64), y[64], every)""")


def vmi_maximum(count):
    return by_hand(f"""peak = v.vcmax(v.vload(a[0], size=64), v.create_mask({count}, size=64))  # here
v.vstore(v.vbrc(peak, size=64), y[0], every)""")


def histogram(body):
    return tilelang(body, {"a": "128 int32"}, "16 int32")


STRIDED = "offsets = v.vmul(v.vci(pto.i32(0), size=64), pto.i32(16), every)\n"

#: The code, a kernel that must get it on its marked line, and that kernel after the suggested fix.
CASES = {
    "square": (
        "late-widening",
        halves(f"y[i] = {F32('a[i] * a[i]')}"),
        halves(f"y[i] = {F32('a[i]')} * {F32('a[i]')}"),
    ),
    "bfloat16 product": (
        "late-widening",
        halves("y[i] = a[i] * b[i] + a[i]", "bfloat16"),
        halves(f"y[i] = {F32('a[i]')} * {F32('b[i]')} + a[i]", "bfloat16"),
    ),
    "running sum": ("late-widening", running_sum("float16"), running_sum("float32")),
    "through a fragment": ("late-widening", sum_of_squares("float16", "float32"), sum_of_squares("float32", "float32")),
    "narrow total": ("late-widening", reduced("float16"), reduced("float32")),
    "tile square": ("late-widening", tiles("cast", "128"), tiles("silu", "128 float16")),
    "column": ("gather", each("y[i] = a[i, 3]", {"a": "128x16"}), each("y[i] = a[3, i]", {"a": "16x128"})),
    "column store": (
        "scatter",
        each("y[i, 3] = a[i]", {"a": "128"}, "128x16"),
        each("y[3, i] = a[i]", {"a": "128"}, "16x128"),
    ),
    "odd pitch": ("unaligned", rows(100), rows(104)),
    "odd start": ("unaligned", each("y[i] = a[i + 3]", {"a": "136"}), each("y[i] = a[i + 8]", {"a": "136"})),
    "long fragment": ("fragment-in-ub", normalized(4096), normalized(512)),
    "two regions": ("fragment-in-ub", two_loops("with T.SimdVF():"), two_loops("")),
    "short rows": ("idle-lanes", recurrence(16), recurrence(64)),
    "if": (
        "both-arms",
        branch("a[k, i] > 0", "T.exp(-a[k, i])", "T.sqrt(-a[k, i])"),
        branch("flag[k] > 0", "T.exp(-a[k, i])", "T.sqrt(-a[k, i])"),
    ),
    "select": (
        "both-arms",
        each("y[i] = T.if_then_else(a[i] > 0, T.exp(-a[i]), T.exp(a[i] * 2))", {"a": "128"}),
        each("y[i] = T.exp(T.if_then_else(a[i] > 0, -a[i], a[i] * 2))", {"a": "128"}),
    ),
    "carried rows": ("barrier-in-loop", shifted_rows("y"), shifted_rows("a")),
    "histogram": (
        "one-lane",
        histogram("for i in T.Parallel(128):  # here\n    T.atomic_add(y[a[i] % 16], 1)"),
        histogram(
            "for b in T.Parallel(16):\n    for i in T.serial(128):\n        y[b] += T.Select(a[i] % 16 == b, 1, 0)"
        ),
    ),
    "bytes": (
        "byte-scatter",
        each("y[b[i]] = a[i]", {"a": "128 int8", "b": "128 int32"}, "128 int8"),
        each("y[b[i]] = a[i]", {"a": "128 int8", "b": "128 int32"}, "128 int32"),
    ),
    "VMI barrier": ("idle-barrier", vmi_barrier(64), vmi_barrier(0)),
    "VMI padding": ("padding-in-reduction", vmi_maximum(64), vmi_maximum(40)),
    "PTODSL barrier": ("idle-barrier", fenced(64), fenced(0)),
    "PTODSL loop": ("barrier-in-loop", stepping(True), stepping(False)),
    "PTODSL tail": ("padding-in-reduction", tail_sum(64), tail_sum(40)),
    "PTODSL zeros": ("padding-in-reduction", masked_maximum("every"), masked_maximum("tail")),
    "PTODSL gather": (
        "gather",
        ptodsl(STRIDED + "v.vstore(v.vgather(x, offsets, every), y, 0, every)  # here"),
        ptodsl("v.vstore(v.vload(x, 0, size=64), y, 0, every)"),
    ),
}
#: Padding that reaches global memory also fails the run.
FAILING = ("VMI padding", "PTODSL tail")


@pytest.mark.parametrize("name", CASES)
def test_a_remark_appears_on_its_line_and_the_fix_clears_it(cli, name):
    code, faulty, fixed = CASES[name]
    before = explained(cli, faulty, status=int(name in FAILING))
    assert set(marked(before, code)) == {True}, before
    assert all(remark["cause"] and remark["fix"] for remark in before["remarks"])
    assert marked(explained(cli, fixed), code) == []


@pytest.mark.parametrize("name", {code: name for name, (code, *_) in CASES.items() if name not in FAILING}.values())
def test_a_line_can_allow_its_remark(cli, name):
    code, faulty, _ = CASES[name]
    explanation = explained(cli, faulty.replace("# here", f"# pto: allow(other, {code})"))
    assert marked(explanation, code) == [] and explanation["silenced"] >= 1


def test_check_shows_a_remark_unless_that_line_allows_that_code(cli):
    _, faulty, _ = CASES["column"]
    elsewhere = faulty.replace("T.Parallel(128):", "T.Parallel(128):  # pto: allow(gather)")
    assert "remark[gather]" in cli("check", saved(elsewhere.replace("# here", "# pto: allow(scatter)"))).out
    assert "remark[gather]" not in cli("check", saved(faulty.replace("# here", "# pto: allow(gather)"))).out


QUIET = {
    "all float16": ("late-widening", halves("y[i] = a[i] * b[i]", output="128 float16")),
    "a float16 total": ("late-widening", sum_of_squares("float16", "float16")),
    "a small factor": ("late-widening", halves("y[i] = a[i] * T.float16(0.5)")),
    "one addition": ("late-widening", halves("y[i] = a[i] + b[i]")),
    "indices from data": ("gather", each("y[i] = a[b[i]]", {"a": "512", "b": "128 int32"})),
    "stride 2": ("gather", each("y[i] = a[i, 1]", {"a": "128x2"})),
    "a dead gather": ("gather", each("y[i] = a[i, 3]; y[i] = 1", {"a": "128x16"})),
    "a stencil": ("unaligned", each("y[i] = a[i] + a[i + 1]", {"a": "136"})),
    "one short loop": ("idle-lanes", tilelang("for i in T.Parallel(8):\n    y[i] = a[i]", {"a": "8"}, "8")),
    "packed rows": ("idle-lanes", tilelang("for r, j in T.Parallel(32, 16):\n    y[r, j] = 1", {}, "32x16")),
    "one cheap arm": ("both-arms", branch("a[k, i] > 0", "a[k, i]", "T.exp(a[k, i]) - 1")),
    "shared work": ("both-arms", branch("a[k, i] > 0", "T.exp(a[k, i]) + 1", "T.exp(a[k, i]) * 2")),
    "an address from an argument": ("idle-barrier", fenced("n // 8 * 64 + 64")),
}


@pytest.mark.parametrize("name", QUIET)
def test_no_false_alarm(cli, name):
    code, text = QUIET[name]
    assert marked(explained(cli, text), code) == []


def test_of_two_barriers_that_do_one_job_one_is_idle(cli):
    twice = re.sub(r"(.*mem_bar.*)  # here\n", r"\1  # here\n\1\n", fenced(0))
    assert marked(explained(cli, twice), "idle-barrier") == [True]


def repeated(statement, extent=2048):
    """Work that outweighs the copies."""
    body = (
        f"for k in T.serial(40):\n    with T.SimdVF():\n        for i in T.Parallel({extent}):\n            {statement}"
    )
    return tilelang(body, {"a": "2048", "b": "2048 int32"}, "2048", region="")


BOUNDS = {
    "compute-bound": repeated("y[i] = T.tanh(a[i]) + y[i]  # here"),
    "ub-bound": repeated("y[i] = a[b[i]]  # here"),
    "launch-bound": repeated("y[i] = y[i] + 1", 64).replace("(40)", "(400)").replace("SimdVF():", "SimdVF():  # here"),
    "dma-bound": each("y[i] = a[i]", {"a": "16384"}).replace("):\n    with T.Kernel", "):  # here\n    with T.Kernel"),
    "scalar-bound": tilelang(
        "for k in T.serial(256):\n    if b[k] > 0:  # here\n        for i in T.Parallel(64):\n            y[i] += 1",
        {"b": "256 int32"},
        "64",
    ),
}


@pytest.mark.parametrize("code", BOUNDS)
def test_one_remark_names_the_bottleneck(cli, code):
    explanation = explained(cli, BOUNDS[code])
    assert [remark["code"] for remark in explanation["remarks"] if remark["code"].endswith("-bound")] == [code]
    assert marked(explanation, code) == [True], explanation


def test_check_names_the_bottleneck_unless_it_is_allowed(cli):
    text = BOUNDS["dma-bound"]
    assert "remark[dma-bound]" in cli("check", saved(text)).out
    assert "-bound]" not in cli("check", saved(text.replace("# here", "# pto: allow(dma-bound)"))).out


@pytest.mark.parametrize(
    ("name", "shown"),
    [("square", "128 overflow to inf"), ("running sum", "128 overflow to inf"), ("through a fragment", "got 0.0, exp")],
)
def test_check_shows_late_widening_on_large_inputs(cli, name, shown):
    _, faulty, fixed = CASES[name]
    outcome = cli("check", saved(faulty))
    assert outcome.status == 0 and shown in outcome.out.partition("large inputs")[2], outcome.out
    assert "large inputs" not in cli("check", saved(fixed)).out


def test_the_manual_lists_every_remark():
    root = Path(__file__).parents[2]
    source = "".join(path.read_text("utf-8") for path in root.glob("tilelang_pto/**/*.py"))
    codes = {*re.findall(r'\(\s*"remark",\s+"([\w-]+)"', source), *re.findall(r'"(\w+-bound)"', source)}
    assert codes >= {"late-widening", "dma-bound"}
    assert {code for code in codes if f"`{code}`" not in (root / "docs/advice.md").read_text("utf-8")} == set()


def test_a_line_with_several_barriers_gets_one_remark(cli):
    explanation = explained(cli, histogram("for i in T.Parallel(128):\n    y[a[i]] += 1  # here"))
    assert marked(explanation, "barrier-in-loop") == [True]
    assert len(marked(explanation, "one-lane")) == 1
