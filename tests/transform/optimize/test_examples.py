"""The example in the docstring of each pass."""

import textwrap

import pytest

from tilelang_pto.diagnostics import Span
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.printer import show
from tilelang_pto.ir.stmt import Buffer, Declare, For, If, Read, Ref, Store, loop_var
from tilelang_pto.transform.optimize.accumulators import lower_updates
from tilelang_pto.transform.optimize.argmax import search_lanes_first
from tilelang_pto.transform.optimize.dead_code import remove_dead_code
from tilelang_pto.transform.optimize.forward import forward
from tilelang_pto.transform.optimize.fuse import fuse
from tilelang_pto.transform.optimize.hoist import hoist
from tilelang_pto.transform.optimize.interchange import interchange
from tilelang_pto.transform.optimize.parallelize import parallelize
from tilelang_pto.transform.optimize.privatize import privatize
from tilelang_pto.transform.optimize.promote import promote_elements
from tilelang_pto.transform.optimize.rematerialize import rematerialize
from tilelang_pto.transform.vectorize.lower import vectorize

HERE = Span()
X, Y, T = (Buffer(name, "f32", 8192, "ub", live_out=True) for name in "xyt")
U, V, W = (Var(name, "f32", 1) for name in "uvw")
A, B = (Var(name, "f32", 64) for name in "ab")
I, J, K = loop_var("i", 64), loop_var("j", 64), loop_var("k", 4)  # noqa: E741


def load(var, buffer, index=build.ZERO):
    return Read(HERE, var, Ref(buffer, index, buffer.dtype))


def store(buffer, value, index=build.ZERO, reduction=None):
    return Store(HERE, Ref(buffer, index, buffer.dtype), value, reduction)


def loop(var, *body, kind="parallel"):
    return For(HERE, body, var, build.const(var.hi + 1), kind)


def cleaned(block):
    return remove_dead_code(forward(block))


def assert_shows(block, text):
    assert show(block) == textwrap.dedent(text).lstrip("\n")


def test_forward():
    before = (load(V, X, I), store(T, build.mul(V, 2), I), load(U, T, I), load(W, X, I), store(Y, build.add(U, W), I))
    assert_shows(
        forward(before),
        """
        %v = x[%i]
        t[%i] = (%v * 2.0)
        y[%i] = ((%v * 2.0) + %v)
        """,
    )


@pytest.mark.parametrize("apply", [forward, remove_dead_code, fuse, hoist, privatize, promote_elements])
def test_a_pass_with_nothing_to_do_returns_the_same_statements(apply):
    block = (loop(I, load(V, X, I), If(HERE, build.lt(V, 0.0), (store(Y, V, I),))),)
    assert apply(block)[0] is block[0]


def test_fuse():
    first = loop(I, load(V, X, I), store(T, build.op("exp", V), I))
    second = loop(J, load(W, T, J), store(Y, build.op("abs", W), J))
    assert_shows(
        fuse((first, second)),
        """
        for %i in parallel(64):
          %v = x[%i]
          t[%i] = exp(%v)
          %w = t[%i]
          y[%i] = abs(%w)
        """,
    )


def test_interchange():
    i = loop_var("i", 2048)
    element = build.add(build.mul(K, 2048), i)
    row = loop(i, load(U, Y, i), load(V, X, element), store(Y, build.add(U, build.mul(V, W)), i))
    assert_shows(
        interchange((loop(K, load(W, T, K), row, kind="serial"),)),
        """
        for %i in parallel(2048):
          for %k in serial(4):
            %w = t[%k]
            %u = y[%i]
            %v = x[((%k * 2048) + %i)]
            y[%i] = (%u + (%v * %w))
        """,
    )


def test_parallelize():
    m, t = Buffer("m", "f32"), loop_var("t", 16)
    before = loop(t, load(U, m), load(V, X, t), store(m, build.maximum(U, V)), kind="serial")
    assert_shows(
        parallelize((before,), reassociate=False),
        """
        for %t in parallel(16):
          %v = x[%t]
          m max= %v
        """,
    )


def test_privatize():
    t = Buffer("t", "f32", 64, "local")
    before = (Declare(HERE, t), loop(I, store(t, build.cast(I, "f32"), I), load(V, t, I), store(Y, V, I)))
    assert_shows(
        privatize(before),
        """
        for %i in parallel(64):
          declare t: f32x0
          t = f32(%i)
          %v = t
          y[%i] = %v
        """,
    )


def test_promote():
    element = build.add(build.mul(K, 64), I)
    before = loop(K, load(U, Y, I), load(V, X, element), store(Y, build.add(U, V), I), kind="serial")
    assert_shows(
        promote_elements((before,)),
        """
        %y = y[%i]
        declare y.1: f32x0
        y.1 = %y
        for %k in serial(4):
          %u = y.1
          %v = x[((%k * 64) + %i)]
          y.1 = (%u + %v)
        %y.1 = y.1
        y[%i] = %y.1
        """,
    )


def test_rematerialize():
    wide, narrow, half = Buffer("wide", "f32", 64, "local"), Buffer("x", "f16", 64, "ub"), Var("h", "f16", 1)
    writer = loop(I, load(half, narrow, I), store(wide, build.cast(half, "f32"), I))
    reader = loop(J, load(V, wide, J), store(Y, build.mul(V, W), J))
    assert_shows(
        cleaned(rematerialize((Declare(HERE, wide), writer, reader), {"wide"})),
        """
        for %j in parallel(64):
          %h = x[%j]
          y[%j] = (f32(%h) * %w)
        """,
    )


def test_accumulators():
    total, result = Buffer("total", "f32", lanes=64), Var("sum", "f32", 64)
    updates = loop(K, *(store(total, value, reduction="add") for value in (A, B)), kind="serial")
    start = store(total, build.identity("add", "f32"))
    before = (Declare(HERE, total), start, updates, load(result, total), store(Y, result))
    assert_shows(
        cleaned(lower_updates(before, spread=True)),
        """
        declare total: f32x64
        declare total.1: f32x64
        total = -0.0
        total.1 = -0.0
        for %k in serial(4):
          %total = total
          total = (%total + %a)
          %total.1 = total.1
          total.1 = (%total.1 + %b)
        %total.2 = total
        %total.3 = total.1
        y[0] = (%total.2 + %total.3)
        """,
    )


def test_argmax():
    best = build.reduce("max", build.maximum(A, B), build.TRUE, 64)
    bids = (build.select(build.eq(value, best), at, 999) for value, at in ((A, I), (B, J)))
    position = build.reduce("min", build.minimum(*bids), build.TRUE, 64)
    own = build.maximum(A, B)
    found = build.minimum(*(build.select(build.eq(value, own), at, 999) for value, at in ((A, I), (B, J))))
    (after,) = search_lanes_first((store(Buffer("at", "si32"), position),))
    assert after.value is build.reduce("min", build.select(build.eq(own, best), found, 999), build.TRUE, 64)


def test_vectorize():
    i = loop_var("i", 100)
    before = loop(i, load(V, X, i), If(HERE, build.lt(0, V), (store(Y, V, i),)))
    assert_shows(
        cleaned(vectorize((before,), 64, [])),
        """
        %x = x[0, 64 of 64]
        y[0, 64 of 64, if (0.0 < %x)] = %x
        %x.1 = x[64, 36 of 64]
        y[64, 36 of 64, if (0.0 < %x.1)] = %x.1
        """,
    )
