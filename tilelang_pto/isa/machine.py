"""Sizes of an Ascend 950 vector core."""

REGISTER_BYTES = 256
VECTOR_REGISTERS = 32
PREDICATE_REGISTERS = 8
BLOCK_BYTES = 32
LEGAL_LANES = (1, 2, 4, 8, 64, 128, 256)

UB_BYTES = 256 * 1024
#: The top 8 KiB are reserved: a tail load may read them, nothing may write them.
UB_USABLE_BYTES = 248 * 1024

EVENT_IDS = 8
BUFFER_IDS = 32

WARP = 32
SIMT_THREADS = 2048
#: Registers that a SIMT thread can keep from one launch to the next.
SIMT_SLOTS = 123
