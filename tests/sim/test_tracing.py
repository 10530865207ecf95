"""Scalars, `ast_rewrite`, the explicit forms, and loading."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.sim.kernels import kernel, run, scalar_results
from tilelang_pto import sim


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("a / b", -3),
        ("a // b", -4),
        ("a % b", -1),
        ("pto.ceildiv(a, b)", -3),
        ("a >> 1", -4),
        ("pto.cast(a, pto.ui32) >> 28", 15),
        ("a * 0x40000000 * 4", 0),
        ("pto.cast(a - 250, pto.si8)", -1),
        ("pto.select(a < b, scalar.max(a, b), 9)", 2),
        ("pto.cast(pto.cast(a, pto.f32) / 2.0, pto.si32)", -3),
        ("pto.cast(pto.cast(a, pto.f32) / 2.0, pto.si32, rounding='f')", -4),
        ("pto.bitcast(pto.cast(b, pto.f32), pto.si32)", 0x40000000),
        ("pto.select(pto.sqrt(pto.cast(a, pto.f32)) != 1.0, 1, 0)", 0),
        ("tl.if_then_else(a > 0 and b // (b - 2) > 0 or b == 2, lambda: b, lambda: a)", 2),
        ("pto.cast(a * 100, pto.si8, saturation='sat')", -128),
        ("pto.select((a < b) + (b > 0), 1, 0) + pto.select((a > b) - (b > 0), 2, 0)", 2),
        ("pto.select(scalar.max(pto.sqrt(pto.cast(a, pto.f32)), 1.0) == 1.0, 1, 0)", 0),
        ("pto.select(pto.max(pto.sqrt(pto.cast(a, pto.f32)), 1.0) == 1.0, 1, 0)", 1),
        ("pto.select(a < 0, b, b << a)", 2),
        ("pto.cast(pto.f16('0xC500'), pto.si32) + a", -12),
        ("scalar.index_cast(pto.i32, scalar.index_cast(a) + 1)", -6),
    ],
)
@pytest.mark.parametrize(
    "operands",
    [
        "",
        "a, b = pto.si32(-7), pto.si32(2)",
        "a += pto.cast(core - core, pto.si32)",
    ],
)
def test_scalars_agree_at_run_time_folded_and_across_cores(expression, expected, operands):
    body = f"core = pto.get_block_idx()\n{operands}\npto.store({expression}, Y, core)"
    assert scalar_results(body, 2, grid=2, a=-7, b=2) == [expected] * 2


PROGRAMS = {
    "carried": "for i in range(n):\n  s = s + n",
    "nested": "for i in range(1, n, 2):\n  for j in range(i):\n    if j != 1:\n      s += 3\n    else:\n      s *= 2",
    "partly assigned": "for i in range(n):\n  if i == 2:\n    s = n",
    "old value in else": "t = n\nif n > 3:\n  t = s\n  s = t + 1\nelse:\n  s = t + 2",
    "conditional": "s = n + 1 if n > 3 else n - 1 if n else s",
    "while": "while s < 20 and n != 0:\n  s = s + n",
    "break": "for i in range(9):\n  if i >= n:\n    break\n  s += 1\nelse:\n  s = s + 100",
    "continue": "for i in range(8, 0, -1):\n  if i == n:\n    continue\n  if i == 1:\n    break\n  s += 2",
    "overwritten, then break": "for i in range(n):\n  s = n + 5\n  if i > 2:\n    break",
    "else of a static loop": "for k in (1, 2):\n  s += k\nelse:\n  for i in range(n):\n    s += 3",
    "while true": "while True:\n  s = s * 2\n  if s > n:\n    break",
    "list": "r = [s, s, None]\nfor i in range(n):\n  for k in 0, 1:\n    r[k] = r[k] + r[0]\ns = r[1]",
    "list in branch": "r = [s]\nif n > 3:\n  r[0] = n\ns = r[0]",
    "inner def": "def f(u):\n  for i in range(n):\n    u = u + 2\n  return u\ns = f(s)",
    "static branch": "for k in (1, 2, 3):\n  if k == 3:\n    break\n  s = s + k * n",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_rewritten_control_flow_means_what_python_means(name):
    expected = []
    for n in range(11):
        scope = {"s": 1, "n": n}
        exec(PROGRAMS[name], scope)
        expected.append(scope["s"])
    body = f"n = pto.cast(pto.get_block_idx(), pto.si32)\ns = pto.si32(1)\n{PROGRAMS[name]}\npto.store(s, Y, n)"
    assert scalar_results(body, 11, grid=11) == expected


def test_explicit_forms():
    body = """
        loop = pto.for_(0, n, step=1).carry(s=pto.si32(0))
        with loop:
            with pto.if_(loop.iv > 1) as branch:
                with branch.then_:
                    branch.assign(d=n)
                with branch.else_:
                    branch.assign(d=1)
            loop.update(s=loop.s + branch.d)
        for k in range(2):
            with pto.for_(0, 1, step=1) as i:
                pto.store(loop.final("s") + [10, 20][k], Y, i + k)
    """
    assert scalar_results(body, 2, options=", ast_rewrite=False", n=5) == [27, 37]


@pytest.mark.parametrize(
    "body, message",
    [
        ("s = n\nfor i in range(4):\n  s = n + 1\npto.store(s, Y, 0)", "last-iteration-only"),
        ("for i in range(4):\n  pass\npto.store(i, Y, 0)", "cannot be used after the loop"),
        ("for i in range(4):\n  pto.store([1, 2][i], Y, 0)", "static_range"),
        ("for i in range(4, 0, -1):\n  pass", "positive step"),
        ("for i in range(4):\n  return", "return"),
        ("if n > 0:\n  return", "return"),
        ("if n > 0:\n  s = n\npto.store(s, Y, 0)", "one arm"),
        ("s = n\nif n > 0:\n  s = pto.f32(1)\npto.store(s, Y, 0)", "one type"),
        ("s = n\nfor i in range(4):\n  s = pto.cast(s, pto.si64)\npto.store(s, Y, 0)", "one type"),
        ("while n > 0:\n  pto.store(1, Y, 0)", "at least one carried value"),
        ("pto.store(1 + (1 if n > 0 else 2), Y, 0)", "no truth value"),
        ("with pto.for_(0, 2, step=1) as i:\n  pass\npto.store(i, Y, 0)", "used outside its loop"),
        ("for i in range(4):\n  s = n\n  if i > 1:\n    break\npto.store(s, Y, 0)", "last-iteration-only"),
        ("for i in range(4):\n  if i > 1:\n    break\npto.store(i, Y, 0)", "cannot be used after the loop"),
        ("r = []\nif n > 5:\n  r.append(pto.si32(7))\npto.store(r[0], Y, 0)", "constant 7 is used outside"),
        ("s = n\nf = lambda: s + 1\nif n > 5:\n  s = pto.si32(7)\npto.store(f(), Y, 0)", "constant 7 is used outside"),
        ("m = v.create_mask(9, size=64)\nwith pto.vecscope():\n  v.vnot(m)", "another vector function"),
        ("for k in pto.static_range(10**30):\n  pass", "unrolls to more than"),
        ("pto.store(n << n + 31, Y, 0)", "shift count"),
        ("pto.store(pto.si32(1) >> -1, Y, 0)", "shift count"),
        ("pto.cast(pto.cast(n, pto.f32), pto.f8e8m0)", "f8e8m0 is not simulated"),
        ("n + 0.5", "does not fit si32"),
        ("pto.sqrt(2.0)", "sqrt has only Python numbers"),
        ("pto.min(1, 2)", "min has only Python numbers"),
        ("pto.bitcast(2.0, pto.si32)", "bitcast has only Python numbers"),
        ("n < pto.ui32(1)", "signedness"),
        ("pto.store(n // (n - 1), Y, 0)", "division by zero"),
        ("pto.trap()", "trapped"),
        ("pto.mad(n, n, n, 1, 1, 1)", "mad runs on a cube core"),
        ("n = = 1", "SyntaxError"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(sim.SimError, match=message) as error:
        scalar_results(body, n=1)
    assert error.value.lines[-1] >= len(kernel("pass").splitlines())


def test_registers_start_as_placeholders():
    body = """
        acc = v.vreg(64, pto.f32)
        for i in range(TRIPS):
            if i == 0:
                acc = v.vload(x, 0, size=64)
            else:
                acc = v.vadd(acc, acc)
        v.vstore(acc, y, 0)
    """
    assert (run(body.replace("TRIPS", "3")) == 4 * np.arange(64)).all()
    with pytest.raises(sim.SimError, match="nothing has assigned"):
        run(body.replace("TRIPS", "0"))


def test_registers_stay_in_their_inferred_scope():
    body = "a = v.vload(x, 0, size=64)\ns = pto.f32(2)\npto.pipe_barrier('MTE3')\nv.vstore(VALUE, y, 0, full)"
    assert (run(body.replace("VALUE", "v.vbrc(s, size=64)"), scope="if True:") == 2).all()
    with pytest.raises(sim.SimError, match="another vector function"):
        run(body.replace("VALUE", "a"), scope="if True:")


def test_several_kernels_and_compile_time_parameters():
    text = """\ufefffrom __future__ import annotations
from ptodsl import pto
def make(name, dtype):
    @pto.jit(name=name, mode="explicit")
    def body(Y: pto.ptr(dtype, "gm"), *, N: pto.const_expr = 1):
        for k in pto.static_range(N):
            pto.store(k + len(name), Y, k)
    return body
make("a", pto.f32).compile().mlir_text()
make("bb", pto.si32)
if __name__ == "__main__":
    import a_device_runtime
""".replace("\n", "\r\n")
    y = np.zeros(3, np.int32)
    sim.run_source(text, {"Y": y, "N": 2}, kernel="bb")
    assert y.tolist() == [2, 3, 0] and sim.kernel_names(text) == ["a", "bb"]
    with pytest.raises(sim.SimError, match="choose one of a, bb"):
        sim.trace(text)


def test_stand_in_modules_never_enter_the_interpreter(monkeypatch):
    real = object()
    monkeypatch.setitem(sys.modules, "ptodsl", real)
    body = "import sys\nassert not hasattr(sys.modules['ptodsl'], 'pto')\npto.store({}, Y, 0)"
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: scalar_results(body.format(n))[0], range(16))) == list(range(16))
    assert sys.modules["ptodsl"] is real


def test_a_cube_kernel_has_no_vector_unit():
    with pytest.raises(sim.SimError, match="create_mask runs on a vector core, and this is cube code"):
        sim.trace(kernel("v.create_mask(64, size=64)").replace('"vector"', '"cube"'))


@pytest.mark.parametrize("params", ["N: pto.const_expr = 1", "*, n: pto.si32"])
def test_compile_time_parameters_are_the_keyword_only_ones(params):
    with pytest.raises(sim.SimError, match="keyword-only"):
        sim.trace(kernel("pass", params))


def test_scalars_beside_queued_vector_work_stay_on_the_scalar_unit():
    body = """
        pto.wait_flag("MTE2", "V", event_id=0)
        s = n + 1
        for i in range(2):
            v.vstore(v.vbrc(s, size=64), at(0, pto.si32), i * 64)
            pass
        s = s * 2
        pto.store(s, Y, 0)
        pto.set_flag("MTE2", "V", event_id=0)
    """
    assert scalar_results(body, n=3) == [8]
    with pytest.raises(sim.SimError, match="also gives a scalar"):
        scalar_results(body.replace("pass", "s = s + 1"), n=3)
