"""TileLang's scheduler has little to solve in our kernels, and its flags stay right."""

import numpy as np
import pytest
import tilelang.ascend.language as T
import z3
from hypothesis import given, settings
from hypothesis import strategies as st
from tilelang import tvm
from tilelang.ascend import transform

import tilelang_pto
from tests.language.harness import compare, ints
from tests.plugin.long_kernels import ROUNDS, WIDTH, pairs, regions
from tilelang_pto.plugin import dependences, list_scheduler


def agrees(func):
    """The simulator also checks every flag."""
    shapes = [tuple(map(int, func.buffer_map[var].shape)) for var in func.params]
    compare(func, [ints(shape, -1, 2, "float32") for shape in shapes])


@pytest.fixture
def no_solver(monkeypatch):
    monkeypatch.setattr(z3, "Solver", None)


def as_scheduled(func):
    """`func` as `AutoSchedule` is given it."""
    seen, stock = [], transform.AutoSchedule
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transform, "AutoSchedule", lambda: lambda mod: seen.append(mod["main"]) or stock()(mod))
        tilelang_pto.emit(func)
    return seen[0]


def hinted_in_loop(func):
    loops = []
    hinted = dependences.with_conflict_hints(as_scheduled(func))
    tvm.tirx.stmt_functor.post_order_visit(hinted.body, loops.append)
    (loop,) = (node for node in loops if isinstance(node, tvm.tirx.For) and node.loop_var.name == "t")
    return {hint[0].name for hint in loop.annotations["conflict_hint"]}


def test_many_regions_need_no_solver(monkeypatch, capfd):
    monkeypatch.setattr(z3, "Optimize", None)
    agrees(regions(12))
    assert "Z3" not in capfd.readouterr().err  # TileLang reports a solver that fails, and goes on.


@pytest.mark.parametrize(("count", "stages", "buffers"), [(30, 1, 1), (8, 2, 1), (8, 2, 3), (7, 3, 7)])
def test_many_pairs_need_no_solver(no_solver, capfd, count, stages, buffers):
    agrees(pairs(count, stages, buffers))
    assert "Z3" not in capfd.readouterr().err


def test_a_long_pipelined_loop_still_has_buffer_versions():
    assert "t & 1" in tilelang_pto.emit(pairs(8, stages=2, buffers=8))


def test_a_stalled_search_ends_with_an_answer(monkeypatch):
    verdicts, check = [], z3.Solver.check
    monkeypatch.setattr(z3.Solver, "check", lambda solver: verdicts.append(check(solver)) or verdicts[-1])
    agrees(pairs(2, stages=2))
    assert verdicts and z3.unknown not in verdicts


def test_too_many_flags_are_refused_with_the_limit():
    with pytest.raises(tilelang_pto.VectorizeError, match="has 8 flags, and 32 buffer ids") as caught:
        tilelang_pto.emit(pairs(26, stages=2, buffers=26))
    assert "loop" in caught.value.diagnostic.fix


def test_only_accesses_that_plainly_meet_get_a_hint():
    @T.prim_func
    def main(X: T.Tensor((ROUNDS, WIDTH), "float32"), Y: T.Tensor((ROUNDS, WIDTH), "float32")):
        with T.Kernel(1):
            whole = T.alloc_shared((WIDTH,), "float32")
            halves = T.alloc_shared((2, WIDTH), "float32")
            once = T.alloc_shared((WIDTH,), "float32")
            apart = T.alloc_shared((2 * WIDTH,), "float32")
            for t in T.serial(ROUNDS):
                if t == 0:
                    T.copy(X[0, :], once)
                T.copy(X[t, :], halves[t % 2, :])
                T.copy(X[t, :], apart[:WIDTH])
                T.copy(X[0, :], apart[WIDTH:])
                with T.SimdVF():
                    for i in T.Parallel(WIDTH):
                        whole[i] = halves[t % 2, i] + once[i] + apart[i]
                if t < 3:
                    T.copy(whole[64:], Y[t, 64:])

    assert hinted_in_loop(main) == {"whole"}
    agrees(main)


def test_registers_are_hidden_and_come_back():
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((64, 64), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(64):
                    total = T.alloc_var("float32", init=0)
                    for k in T.serial(T.min(n, 64)):
                        total += x[k, i]
                    x[0, i] = total
            T.copy(x, X)

    def accessed(func):
        found = []
        tvm.tirx.stmt_functor.post_order_visit(func.body, found.append)
        return {n.buffer.scope() for n in found if isinstance(n, (tvm.tirx.BufferLoad, tvm.tirx.BufferStore))}

    func = as_scheduled(main)
    hidden, restore = dependences.without_registers(func)
    assert accessed(func) - accessed(hidden) == {"local.var"}
    tvm.ir.assert_structural_equal(restore(hidden), func)


@settings(max_examples=50, deadline=None)
@given(st.data())
def test_a_list_schedule_keeps_every_constraint(data):
    count, stages = data.draw(st.integers(2, 7)), data.draw(st.integers(1, 3))
    tasks, sizes, capacity = st.integers(0, count - 1), [10, 30], data.draw(st.integers(40, 120))
    iis = data.draw(st.lists(st.integers(1, 50), min_size=count, max_size=count))
    pipes = data.draw(st.lists(st.sampled_from([1, 2, 4]), min_size=count, max_size=count))
    edges = data.draw(st.lists(st.tuples(tasks, tasks, st.integers(-2, 1), st.integers(0, 99)), max_size=12))
    edges = [edge for edge in edges if edge[2] or edge[0] < edge[1]]
    rivals = [(a, b) for b in range(count) for a in range(b) if pipes[a] == pipes[b]]
    starts, versions, period = list_scheduler.modulo_schedule(
        stages, iis, pipes, edges, rivals, sizes, [[capacity, 0, 1]]
    )
    assert max(versions) <= stages and np.dot(versions, sizes) <= capacity
    for before, after, rounds, latency in edges:
        assert starts[after] + period * (rounds if rounds >= 0 else versions[-1 - rounds]) >= starts[before] + latency
    assert all(starts[b] >= starts[a] + iis[a] or starts[a] >= starts[b] + iis[b] for a, b in rivals)


@pytest.mark.parametrize("frame", [T.SimdVF, T.SimtVF])
def test_a_solver_that_gives_up_leaves_no_warning(frame, monkeypatch, capfd):
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((128,), "float32")
            T.copy(X, x)
            with frame():
                for i in T.Parallel(128):
                    x[i] += 1
            T.copy(x, Y)

    asked, y = [], np.zeros(128, np.float32)
    monkeypatch.setattr(z3.Optimize, "check", lambda solver: asked.append(solver) or z3.unknown)
    tilelang_pto.simulate(main, np.ones(128, np.float32), y)
    assert asked and (y == 2).all() and "Z3" not in capfd.readouterr().err
