"""Buffers that the body of a `T.Parallel` loop allocates, and that are not plainly written before they are read."""

import pytest
import tilelang.ascend.language as T

from tests.language.harness import agrees, check, floats, ints, refused


def list_of_any_length(allocate, x, c, j):
    t = allocate((6,), "float32")
    for k in T.serial(c[j] + 1):
        t[k] = x[k, j]
    x[5, j] = t[c[j] >> 1]


def guarded_element(allocate, x, c, j):
    t = allocate((70,), "float32")
    if c[j] > 0:
        t[j + c[j]] = x[0, j]
    x[1, j] = 0
    if c[j] > 1:
        x[5, j] = t[j + c[j]]


def overlapping_windows(allocate, x, c, j):
    t = allocate((140,), "float32")
    for k in T.serial(4):
        t[2 * j + k] = x[k, j]
    x[5, j] = t[2 * j + c[j]]


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_local, T.alloc_shared])
@pytest.mark.parametrize("code", [list_of_any_length, guarded_element, overlapping_windows])
def test_in_a_macro(code, allocate):
    macro = T.macro(code)

    def body(x, c):
        for j in T.Parallel(64):
            macro(allocate, x, c, j)

    check(body, floats((6, 64)), ints(64, 0, 4), lanes=64, indexed=True)


@T.macro
def fill_list(t, x, c, j):
    for k in T.serial(c[j] + 1):
        t[k] = x[k, j]


@T.macro
def pick_from_list(t, x, c, j):
    x[5, j] = t[c[j] >> 1]


@T.macro
def fill_and_pick(x, c, j):
    t = T.alloc_fragment((6,), "float32")
    fill_list(t, x, c, j)
    pick_from_list(t, x, c, j)


@agrees(floats((6, 64)), ints(64, 0, 4), indexed=True)
def test_used_only_by_macros(x, c):
    for _ in T.serial(2):
        for j in T.Parallel(64):
            t = T.alloc_fragment((6,), "float32")
            fill_list(t, x, c, j)
            pick_from_list(t, x, c, j)


@agrees(floats((6, 64)), ints(64, 0, 4), indexed=True)
def test_allocated_by_one_macro_and_used_by_others(x, c):
    for j in T.Parallel(64):
        fill_and_pick(x, c, j)


@agrees(floats((6, 64)), ints(64, 0, 4), lanes=64, indexed=True)
def test_ub_beside_hand_written_code(x, c):
    staged = T.alloc_shared((64,), "float32")
    for j in T.Parallel(64):
        t = T.alloc_shared((6,), "float32")
        fill_list(t, x, c, j)
        staged[j] = t[c[j] >> 1]
    T.vmi.vstore(T.vmi.vload(staged[0], size=64), x[5, 0])


@agrees(floats((2, 6, 40)), ints((2, 40), 0, 6), indexed=True)
def test_in_a_nest(x, c):
    for i, j in T.Parallel(2, 40):
        t = T.alloc_fragment((6,), "float32")
        for k in T.serial(c[i, j] + 1):
            t[k] = x[i, k, j]
        x[i, 5, j] = t[c[i, j] >> 1]


@agrees(floats((6, 40)), ints(6, 0, 40), indexed=True)
def test_between_two_loops_it_belongs_to_the_outer(x, c):
    for i in T.Parallel(6):
        t = T.alloc_fragment((40,), "float32")
        for j in T.Parallel(c[i] + 1):
            t[j] = x[i, j]
        x[i, 39] = t[c[i] >> 1]


@agrees(floats(64), ints(64, 0, 2), indexed=True)
def test_one_from_before_the_loop_keeps_its_values(x, c):
    t = T.alloc_fragment((128,), "float32")
    for turn in T.serial(2):
        for j in T.Parallel(64):
            if turn == 0:
                t[2 * j + c[j]] = x[j] + 1
            else:
                x[j] = t[2 * j + c[j]]


@refused("lane-dependence", floats(64))
def test_another_iteration_cannot_be_read(x):
    for j in T.Parallel(64):
        t = T.alloc_fragment((64,), "float32")
        t[j] = x[j]
        if j > 0:
            x[j] = t[j - 1]  # refused


@agrees(floats((6, 64)), ints(64, 0, 4), indexed=True)
def test_updates_stay_within_an_iteration(x, c):
    for j in T.Parallel(64):
        t = T.alloc_fragment((6,), "float32")
        for k in T.serial(c[j] + 1):
            t[k] = 0
        T.atomic_add(t[c[j]], x[0, j])
        x[5, j] = t[c[j]]
