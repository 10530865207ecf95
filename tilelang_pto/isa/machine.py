"""Sizes of the Ascend 950's vector and cube cores."""

from collections.abc import Collection

REGISTER_BYTES = 256
VECTOR_REGISTERS = 32
PREDICATE_REGISTERS = 8
BLOCK_BYTES = 32
BLOCKS = REGISTER_BYTES // BLOCK_BYTES
LEGAL_LANES = (1, 2, 4, 8, 64, 128, 256)

UB_BYTES = 256 * 1024
#: Where a vector function spills its registers. The device compiler fails a build that needs more.
VECTOR_STACK_BYTES = 6 * 1024
NO_STACK_FLAG = "--cce-disable-vf-stack-reserved-ubuf"
#: The reserved parts at the top of UB, by the compile flag that releases each.
RESERVED_UB_BYTES = {NO_STACK_FLAG: VECTOR_STACK_BYTES, "--cce-disable-asc-reserved-ubuf": 2 * 1024}
#: A tail load may read the reserved parts, but nothing may write them.
UB_USABLE_BYTES = UB_BYTES - sum(RESERVED_UB_BYTES.values())

DMA_ROWS = 4095

L1_BYTES = 512 * 1024
#: Each of L0A and L0B.
L0_OPERAND_BYTES = 64 * 1024
L0C_BYTES = 256 * 1024
FRACTAL_ROWS = 16
#: The elements that share one scale in a block-scaled product.
SCALE_GROUP = 32
#: L0A and L0B each have a memory for scales, this many times smaller. An operand's address, so divided, finds its own.
SCALE_DIVISOR = 16
#: What the scalar units of a cube and its two vector cores share.
SHARED_SCALAR_BYTES = 3 * 1024

EVENT_IDS = 8
BUFFER_IDS = 32
#: Flags between cores that a vector core has. A cube has as many for each of its two.
CROSS_CORE_FLAGS = 16

WARP = 32
SIMT_THREADS = 2048
#: Registers that a SIMT thread can keep from one launch to the next.
SIMT_SLOTS = 123


def usable_ub_bytes(compile_flags: Collection[str] = ()) -> int:
    """The bytes of UB that a kernel may write, when it is built with these flags."""
    return UB_USABLE_BYTES + sum(size for flag, size in RESERVED_UB_BYTES.items() if flag in compile_flags)


def vector_stack_bytes(compile_flags: Collection[str] = ()) -> int:
    return 0 if NO_STACK_FLAG in compile_flags else VECTOR_STACK_BYTES
