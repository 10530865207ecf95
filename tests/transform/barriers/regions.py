"""Hand-written regions, each with the barriers that it needs as `(kind, depth of nesting)` in program order."""

import tilelang.ascend.language as T

V, S = T.vmi, T.simd
SIZE = 1024
REGIONS = {}


def kernel(region):
    """`region` gets three float buffers, an integer buffer and a run-time count. All four are copied in and out."""

    @T.prim_func
    def main(
        X: T.Tensor((3, SIZE), "float32"),
        Ix: T.Tensor((64,), "int32"),
        Out: T.Tensor((3, SIZE), "float32"),
        IxOut: T.Tensor((64,), "int32"),
        n: T.int32,
    ):
        with T.Kernel(1):
            x = T.alloc_shared((SIZE,), "float32")
            y = T.alloc_shared((SIZE,), "float32")
            z = T.alloc_shared((SIZE,), "float32")
            ix = T.alloc_shared((64,), "int32")
            T.copy(X[0, :], x)
            T.copy(X[1, :], y)
            T.copy(X[2, :], z)
            T.copy(Ix, ix)
            with T.SimdVF():
                region(x, y, z, ix, n)
            T.copy(x, Out[0, :])
            T.copy(y, Out[1, :])
            T.copy(z, Out[2, :])
            T.copy(ix, IxOut)

    return main


def needs(*barriers):
    def register(function):
        REGIONS[function.__name__] = T.macro(function), list(barriers)

    return register


def load(place, size=64):
    return V.vload(place, size=size)


def ones(size=64):
    return V.vbrc(T.float32(1), size=size)


def first(count, size=64):
    return V.create_mask(count, size=size)


def ramp(base=0):
    return V.vinterpret_cast(V.vci(T.int32(0) + base, size=64), "uint32")


def indices(place):
    return V.vinterpret_cast(load(place), "uint32")


# Straight lines.


@needs(("VST_VLD", 0))
def read_after_write(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    V.vstore(load(x[56]), y[0])


@needs(("VLD_VST", 0))
def write_after_read(x, y, z, ix, n):
    V.vstore(load(x[0]), y[0])
    V.vstore(ones(), x[56])


@needs(("VST_VST", 0))
def write_after_write(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    V.vstore(load(y[0]), x[56])


@needs(("VST_VLD", 0))
def chain_settles_the_overwrite(x, y, z, ix, n):
    V.vstore(load(x[0]), y[0])
    V.vstore(load(y[0]), x[0])


@needs(("VST_VLD", 0), ("VLD_VST", 0))
def chain_breaks_at_an_independent_store(x, y, z, ix, n):
    V.vstore(load(x[0]), y[0])
    V.vstore(load(y[0]), z[0])
    V.vstore(ones(), x[0])


@needs()
def wide_in_place(x, y, z, ix, n):
    V.vstore(V.vabs(load(x[0], 256)), x[0])


@needs(("VLD_VST", 0))
def wide_shift_within_one_statement(x, y, z, ix, n):
    V.vstore(load(x[8], 128), x[0])


@needs()
def narrow_shift(x, y, z, ix, n):
    V.vstore(load(x[8]), x[0])


@needs(("VST_LD", 0), ("VST_VLD", 0))
def read_back_both_ways(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    z[0] = x[3]
    V.vstore(load(x[0]), y[0])


@needs(("ST_VLD", 0), ("LD_VST", 0), ("VLD_ST", 0))
def scalar_kinds(x, y, z, ix, n):
    x[3] = y[0]
    V.vstore(load(x[0]), z[0])
    V.vstore(ones(), y[0])
    x[9] = y[100]


@needs()
def scalars_keep_their_order(x, y, z, ix, n):
    x[0] = y[0]
    y[0] = x[0]
    x[0] = z[0]


@needs()
def scalar_feeds_the_store(x, y, z, ix, n):
    V.vstore(V.vbrc(x[5], size=64), x[0])


@needs(("VLD_VST", 0))
def mask_gives_no_edge(x, y, z, ix, n):
    V.vstore(ones(), x[0], V.vcmps(load(x[0]), T.float32(0), first(64), "gt"))


@needs(("VST_VLD", 0))
def view_of_another_type(x, y, z, ix, n):
    V.vstore(ones(), x[64])
    V.vstore(load(T.view(x, (2 * SIZE,), "float16")[16], 128), T.view(y, (2 * SIZE,), "float16")[0])


@needs(("VLD_VST", 0))
def load_that_may_be_skipped_is_no_link(x, y, z, ix, n):
    V.vstore(load(x[0]), y[0])
    S.mem_bar("VST_LD")
    V.vstore(V.vbrc(T.if_then_else(n < 0, y[3], T.float32(0)), size=64), x[0])


@needs()
def load_in_an_arm_feeds_the_store(x, y, z, ix, n):
    V.vstore(V.vbrc(T.if_then_else(n > 0, x[3], T.float32(0)), size=64), x[0])


@needs(("LD_VST", 0))
def value_of_the_other_arm_gives_no_edge(x, y, z, ix, n):
    old = x[3]
    V.vstore(V.vbrc(old, size=64), y[0])
    V.vstore(V.vbrc(T.if_then_else(n < 0, old, T.float32(0)), size=64), x[0])


@needs(("VST_VST", 0))
def short_circuit_is_no_link(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    S.mem_bar("VST_LD")
    if n < 0 and ix[3] > 0:
        V.vstore(ones(), z[0])
    S.mem_bar("LD_VST")
    V.vstore(load(y[0]), x[0])


def row_maxima(place):
    return V.vbrc(V.vcmax(load(place, 256), first(256, 256), group=4), size=256, group=4)


@needs()
def row_maxima_in_place(x, y, z, ix, n):
    V.vstore(row_maxima(x[0]), x[0])


@needs(("VLD_VST", 0))
def row_maxima_stored_a_row_further(x, y, z, ix, n):
    V.vstore(row_maxima(x[0]), x[64])


@needs()
def each_maximum_stored_in_its_row(x, y, z, ix, n):
    V.vstore(V.vcmax(load(x[0], 256), first(256, 256), group=4), x[0], group=4, stride=64)


@needs(("VLD_VST", 0))
def all_maxima_stored_in_one_row(x, y, z, ix, n):
    tops = V.vcmax(load(x[0], 256), first(256, 256), group=4)
    V.vstore(V.vadd(tops, tops), x[64], group=4, stride=1)


# Lanes that are not used.


@needs()
def tail_lanes_are_dropped(x, y, z, ix, n):
    V.vstore(ones(), x[40])
    V.vstore(V.vabs(load(x[0])), y[0], first(40))
    V.vstore(V.vsel(first(40), load(x[0]), ones()), y[64])
    V.vstore(V.vadd(load(x[0]), ones(), first(40)), y[128])
    V.vstore(V.vcmax(load(x[0]), first(40)), y[200])


@needs(("VST_VLD", 0))
def one_more_lane(x, y, z, ix, n):
    V.vstore(ones(), x[40])
    V.vstore(V.vcmax(load(x[0]), first(41)), y[200])


@needs()
def data_mask_under_a_tail(x, y, z, ix, n):
    V.vstore(ones(), x[40])
    v = load(x[0])
    V.vstore(v, y[0], V.vand(V.vcmps(v, T.float32(0), first(64), "gt"), first(40)))


@needs()
def masks_from_a_ramp(x, y, z, ix, n):
    low = V.vcmps(ramp(), T.uint32(20), first(64), "lt")
    V.vstore(ones(), x[0], low)
    V.vstore(load(y[0]), x[0], V.vnot(low))


@needs()
def shuffles_drop_lanes(x, y, z, ix, n):
    V.vstore(ones(1), x[33])
    even, _ = V.vdintlv(load(x[0]), load(x[64]), first(64))
    V.vstore(even, y[0])
    low, _ = V.vintlv(load(x[0]), ones(), first(64))
    V.vstore(low, y[64])
    V.vstore(V.vselr(load(x[0]), V.vshrs(ramp(), T.uint32(1), first(64))), y[128])


@needs(("VST_VLD", 0))
def shuffle_keeps_the_lane(x, y, z, ix, n):
    V.vstore(ones(1), x[33])
    _, odd = V.vdintlv(load(x[0]), load(x[64]), first(64))
    V.vstore(odd, y[0])


@needs()
def rows_between_rows(x, y, z, ix, n):
    V.vstore(ones(), x[0], group=8, stride=16)
    V.vstore(load(y[0]), x[8], group=8, stride=16)


@needs(("VST_VLD", 0))
def rewritten_neighbours(x, y, z, ix, n):
    V.vstore(ones(1), x[60])
    V.vstore(V.vsel(first(10), ones(), load(x[3])), x[3])


@needs()
def carried_register_drops_lanes(x, y, z, ix, n):
    V.vstore(ones(), x[200])
    total = V.alloc_var("float32", size=64)
    total = ones()
    for i in T.serial(4):
        total = V.vsel(first(200 - 64 * i), V.vadd(total, load(x[64 * i])), total)
    V.vstore(total, y[0])


# Loops.


@needs()
def disjoint_and_in_place(x, y, z, ix, n):
    for r in T.serial(9):
        for i in T.serial(2):
            V.vstore(V.vabs(load(x[104 * r + 64 * i])), x[104 * r + 64 * i], first(104 - 64 * i))


@needs(("VST_VLD", 1))
def accumulator_in_ub(x, y, z, ix, n):
    for i in T.serial(8):
        V.vstore(V.vadd(load(y[0]), load(x[64 * i])), y[0])


@needs(("VST_VST", 1))
def fixed_address_overwritten(x, y, z, ix, n):
    for i in T.serial(8):
        V.vstore(load(x[64 * i]), y[0])


@needs(("VST_VLD", 0))
def producer_before_a_nest(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    for r in T.serial(3):
        for i in T.serial(4):
            V.vstore(load(x[0]), y[256 * r + 64 * i])


@needs(("VST_VLD", 1))
def carried_by_the_outer_loop(x, y, z, ix, n):
    for r in T.serial(1, 4):
        for i in T.serial(4):
            V.vstore(load(x[256 * (r - 1) + 64 * i]), x[256 * r + 64 * i])


@needs()
def distance_beyond_the_extent(x, y, z, ix, n):
    for i in T.serial(4):
        V.vstore(load(x[64 * i]), x[64 * i + 256])


@needs()
def odd_and_even_rows(x, y, z, ix, n):
    for i in T.serial(5):
        V.vstore(load(x[128 * (4 - i)]), x[128 * i + 64])


@needs(("VST_VLD", 1))
def only_the_last_iteration_is_open(x, y, z, ix, n):
    for i in T.serial(4):
        V.vstore(load(x[64 * i]), x[64 * i + 64])
    V.vstore(load(x[128]), y[0])


@needs(("VST_VLD", 1), ("VST_VLD", 0))
def the_last_iteration_is_read(x, y, z, ix, n):
    for i in T.serial(4):
        V.vstore(load(x[64 * i]), x[64 * i + 64])
    V.vstore(load(x[256]), y[0])


@needs()
def carried_value_orders_the_store(x, y, z, ix, n):
    total = V.alloc_var("float32", size=64)
    for i in T.serial(4):
        if i == 0:
            total = load(x[0])
        else:
            total = V.vadd(total, load(x[64 * i]))
    V.vstore(total, x[64])


@needs(("VLD_VST", 0))
def overwritten_register_orders_nothing(x, y, z, ix, n):
    last = V.alloc_var("float32", size=64)
    last = ones()
    for i in T.serial(4):
        V.vstore(last, y[64 * i])
        last = load(x[64 * i])
    V.vstore(last, x[64])


@needs()
def guards_keep_accesses_apart(x, y, z, ix, n):
    for i in T.serial(8):
        if i < 4:
            V.vstore(ones(), x[64 * i])
        else:
            V.vstore(load(x[64 * i]), y[64 * i])
        if i == 5:
            V.vstore(ones(), z[0])


@needs()
def guarded_barrier_lies_between(x, y, z, ix, n):
    for i in T.serial(8):
        if i == 4:
            S.mem_bar("VST_VLD")
        if i < 4:
            V.vstore(ones(), x[64 * i])
        else:
            V.vstore(load(x[64 * i - 256]), y[64 * i])


@needs(("VST_VLD", 2))
def barrier_stays_in_its_arm(x, y, z, ix, n):
    for i in T.serial(8):
        V.vstore(ones(), x[64 * i])
        if i == 7:
            V.vstore(load(x[0]), y[0])


@needs()
def stepped_scalar(x, y, z, ix, n):
    at = T.alloc_var("int32")
    at = 0
    for _ in T.serial(8):
        V.vstore(ones(), x[at])
        at = at + 64


@needs(("VST_VST", 1))
def shift_of_a_long_integer(x, y, z, ix, n):
    for i in T.serial(4):
        V.vstore(ones(), x[64 * T.cast(T.cast(i, "int64") * T.int64(3 << 38) >> T.int64(40), "int32")])


@needs()
def while_test_bounds_the_counter(x, y, z, ix, n):
    row = T.alloc_var("int32")
    row = 0
    while row < 4:
        V.vstore(ones(), x[64 * row])
        row = row + 1
    V.vstore(load(x[256]), y[0])


@needs(("VST_VST", 1))
def scalar_that_stops_stepping(x, y, z, ix, n):
    at = T.alloc_var("int32")
    moving = T.alloc_var("bool")
    at = 0
    moving = True
    for i in T.serial(4):
        V.vstore(ones(), x[at])
        at = at + T.if_then_else(moving, 64, 0)
        moving = i < 1


@needs()
def stepped_offsets(x, y, z, ix, n):
    offsets = V.alloc_var("uint32", size=64)
    offsets = V.vmuls(ramp(), T.uint32(8), first(64))
    for i in T.serial(8):
        V.vscatter(load(y[64 * i]), x[0], offsets, first(64))
        offsets = V.vadds(offsets, T.uint32(1), first(64))


@needs()
def uniform_bound_under_a_constant_one(x, y, z, ix, n):
    count = V.vmins(V.vbrc(load(ix[3], 1), size=64), T.int32(8), first(64))
    V.vstore(ones(), x[0], V.vcmp(V.vci(T.int32(0), size=64), count, first(64), "lt"))
    V.vstore(load(x[8]), y[0])


@needs(("VST_VLD", 0))
def array_of_registers(x, y, z, ix, n):
    held = V.alloc_local((2,), V.vreg(64, "float32"))
    V.vstore(ones(), x[100])
    held[0] = load(x[0])
    held[1] = load(x[64])
    V.vstore(V.vadd(held[0], held[1]), x[0])


@needs()
def widening_in_place(x, y, z, ix, n):
    V.vstore(V.vcvt(load(T.view(x, (2 * SIZE,), "float16")[0], 128), "float32"), x[0])


@needs(("VLD_VST", 0))
def widening_over_the_next_register(x, y, z, ix, n):
    V.vstore(V.vcvt(load(T.view(x, (2 * SIZE,), "float16")[0], 256), "float32"), x[0])


# The author's barriers.


@needs()
def own_barrier_is_enough(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    S.mem_bar("VV_ALL")
    V.vstore(load(x[0]), y[0])


@needs(("VST_LD", 0))
def own_barrier_of_another_row(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    S.mem_bar("VV_ALL")
    y[0] = x[0]


@needs(("VST_VLD", 0))
def own_barrier_may_be_skipped(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    for i in T.serial(n // 256):
        S.mem_bar("VST_VLD")
        V.vstore(ones(), z[64 * i])
    V.vstore(load(x[0]), y[0])


# Gathers and scatters.


@needs()
def interleaving_scatters(x, y, z, ix, n):
    for i in T.serial(4):
        V.vscatter(load(y[64 * i]), x[i], V.vmuls(ramp(), T.uint32(4), first(64)), first(64))


@needs(("VST_VST", 1))
def colliding_scatters(x, y, z, ix, n):
    for i in T.serial(5):
        V.vscatter(load(y[64 * i]), x[i], V.vmuls(ramp(), T.uint32(4), first(64)), first(64))


@T.macro
def scatter_halves(x, trips):
    """Scatters from the even lanes of 128, with offsets and a mask that were computed in 32 bits."""
    offsets = V.vmuls(ramp(), T.uint32(5), first(64))
    flags = V.vinterpret_cast(V.vsel(first(50), V.vbrc(T.uint32(1), size=64), V.vbrc(T.uint32(0), size=64)), "uint16")
    for i in T.serial(trips):
        V.vscatter(
            V.vbrc(T.float16(1), size=128),
            T.view(x, (2 * SIZE,), "float16")[0],
            V.vinterpret_cast(V.vadds(offsets, T.cast(i, "uint32"), first(64)), "uint16"),
            V.vcmps(flags, T.uint16(0), first(128, 128), "ne"),
        )


@needs()
def offsets_seen_as_halves(x, y, z, ix, n):
    scatter_halves(x, 5)


@needs(("VST_VST", 1))
def colliding_halves(x, y, z, ix, n):
    scatter_halves(x, 6)


@needs(("VST_VLD", 0))
def halves_seen_as_offsets(x, y, z, ix, n):
    words = V.vinterpret_cast(V.vinterpret_cast(ramp(), "uint16"), "uint32")
    V.vstore(ones(1), x[64])
    V.vstore(V.vgather(x[0], words, first(64)), y[0])
    V.vstore(V.vgather(x[1], words, first(64)), y[64])


@needs()
def transposing_scatter(x, y, z, ix, n):
    m = first(64)
    for i in T.serial(9):
        flat = ramp(64 * i)
        _, high = V.vmull(flat, V.vbrc(T.uint32(0xAAAAAAAB), size=64), m)
        row = V.vshrs(high, T.uint32(4), m)
        column = V.vsub(flat, V.vmuls(row, T.uint32(24), m))
        V.vscatter(load(y[64 * i]), x[0], V.vadd(V.vmuls(column, T.uint32(24), m), row), m)


@needs()
def swizzled_scatter(x, y, z, ix, n):
    for i in T.serial(8):
        flat = ramp(64 * i)
        V.vscatter(load(y[64 * i]), x[0], V.vxor(flat, V.vshrs(flat, T.uint32(3), first(64))), first(64))


@needs(("VST_VLD", 0))
def gather_of_a_written_buffer(x, y, z, ix, n):
    V.vstore(ones(), y[0])
    V.vstore(V.vgather(y[0], indices(ix[0]), first(64)), z[0])


# Run-time values.


@needs()
def data_stays_in_its_buffer(x, y, z, ix, n):
    V.vstore(ones(), x[SIZE - 64])
    V.vstore(V.vgather(y[0], indices(ix[0]), first(64)), z[0])
    V.vstore(load(y[ix[1] - 1]), z[64])
    z[200] = y[ix[2]]


@needs()
def run_time_extent(x, y, z, ix, n):
    for i in T.serial((n + 63) // 64):
        V.vstore(load(x[64 * i]), y[64 * i], first(n - 64 * i))
        V.vstore(V.vabs(load(z[64 * i])), z[64 * i], first(n - 64 * i))


@needs(("VST_VLD", 1))
def run_time_rows(x, y, z, ix, n):
    for i in T.serial(4):
        row = ix[i] % 2
        V.vstore(V.vadd(load(y[64 * row]), load(x[64 * i])), y[64 * row])


@needs(("LD_VST", 1))
def branch_on_what_it_overwrites(x, y, z, ix, n):
    if ix[0] > 0:
        V.vstore(V.vbrc(T.int32(7), size=64), ix[0])


@needs(("VST_VLD", 1), ("LD_VST", 1), ("VST_LD", 1))
def while_tests_memory(x, y, z, ix, n):
    trips = T.alloc_var("int32")
    trips = 0
    while ix[0] > trips:
        trips = trips + 1
        V.vstore(V.vadds(load(ix[0]), T.int32(-1), first(64)), ix[0])


# Physical registers.


@needs(("VST_VLD", 0))
def simd_read_after_write(x, y, z, ix, n):
    S.vsts(x[64], S.vld(y[0]))
    S.vsts(z[0], S.vabs(S.vld(x[8])))


@needs()
def simd_tails_and_in_place(x, y, z, ix, n):
    S.vsts(x[64], S.vld(y[0]))
    S.vsts(z[0], S.vabs(S.vld(x[56])), S.pset(32, "PAT_VL8"))
    for i in T.serial(4):
        S.vsts(y[64 * i + 64], S.vadd(S.vld(y[64 * i + 64]), S.vld(x[63], "BRC_B32")))


@needs(("VST_VLD", 0))
def simd_accumulator(x, y, z, ix, n):
    total = S.alloc_var("float32")
    total = S.vdup(T.float32(0), "float32")
    S.vsts(y[0], total)
    for i in T.serial(4):
        S.vmula(total, S.vld(x[64 * i]), S.vld(y[0]))
    S.vsts(x[0], total)


@needs(("VST_VLD", 0))
def simd_pair_load(x, y, z, ix, n):
    S.vsts(x[64], S.vld(y[0]))
    even, odd = S.vld2(x[0], "DINTLV_B32")
    S.vsts(z[0], S.vadd(even, odd))


@needs()
def simd_stepped_pointers(x, y, z, ix, n):
    source = S.make_ubuf_ptr(T.access_ptr(x[0], "r", extent=256), "float32")
    target = S.make_ubuf_ptr(T.access_ptr(y[0], "w", extent=256), "float32")
    for _ in T.serial(4):
        value, source = S.vld(source, post_inc=64)
        target = S.vsstb(value, target, (4 << 16) | 1, update=True)


@T.macro
def by_columns(x, y):
    """Three rows of two registers each, copied column by column."""
    source = S.make_ubuf_ptr(T.access_ptr(x[0], "r", extent=384), "float32")
    target = S.make_ubuf_ptr(T.access_ptr(y[0], "w", extent=448), "float32")
    for _ in T.serial(2):
        for row in T.serial(3):
            value, source = S.vld(source, post_inc=T.if_then_else(row == 2, -192, 128))
            target = S.vsstb(value, target, (1 << 16) | T.if_then_else(row == 2, 16, 8), update=True)


@needs()
def simd_pointers_that_turn_at_the_last_row(x, y, z, ix, n):
    by_columns(x, y)
    S.vsts(z[0], S.vld(y[192]))  # The last row's longer step skips this.


@needs(("VST_VLD", 0))
def simd_load_where_a_turned_pointer_ends(x, y, z, ix, n):
    by_columns(x, y)
    S.vsts(z[0], S.vld(y[384]))


@needs(("VST_VLD", 0))
def simd_predicate_through_ub(x, y, z, ix, n):
    S.pst(ix[0], S.vcmps(S.vld(x[0]), T.float32(0.75), op="lt"))
    S.vsts(y[0], S.vld(x[0]), S.pld(ix[0]))


@needs(("VST_VLD", 0))
def simd_scatter_then_gather(x, y, z, ix, n):
    offsets = S.vmuls(S.vci(T.uint32(0), "uint32"), T.uint32(2))
    S.vscatter(S.vld(y[0]), x[0], offsets)
    S.vscatter(S.vld(y[64]), x[1], offsets)
    S.vsts(z[0], S.vcmax(S.vgather2(x[0], offsets)), dist="ONEPT_B32")


@needs(("VST_VLD", 0))
def simd_merging_keeps_the_old_lanes(x, y, z, ix, n):
    S.vsts(x[32], S.vld(y[0]))
    kept = S.alloc_var("float32")
    kept = S.vld(x[0])
    kept = S.vabs(S.vld(y[0]), S.pset(32, "PAT_VL8"), "MODE_MERGING")
    S.vsts(z[0], kept)
