"""Copies within UB. They serve inside and outside a region alike."""

import math

from tests.fuzz import addresses
from tests.fuzz.addresses import window
from tests.fuzz.statements import tile_shape


def plain(k):
    """Between windows of one shape, and of any two dtypes."""
    shape = tile_shape(k)
    target, buffer = window(k, shape, writes=True)
    k.write(f"T.copy({window(k, shape, avoid=[buffer])[0]}, {target})")


def reshaped(k):
    source = window(k, tile_shape(k))[1]
    size = math.prod(source.shape)
    last = k.pick([n for n in (8, 2, 64, 3, k.rows, size, 1) if size % n == 0])
    target = k.new_shared(
        k.pick(((size // last, last), (size,))), k.pick((source.dtype, k.any_dtype())), stem="reshaped"
    )
    target.written = True
    k.write(f"T.copy({source.name}, {target.name})")


def transposed(k):
    shape = k.pick(((k.rows, k.columns), (k.columns, k.rows), (16, 16)))
    target, buffer = window(k, shape[::-1], writes=True)
    k.write(f"T.copy({window(k, shape, avoid=[buffer])[0]}, {target}, transpose=True)")


def overlapping(k):
    """From one part of a buffer to another, at a constant or run-time distance. The old values are the ones moved."""
    buffer = window(k, tile_shape(k), writes=True)[1]
    dim = k.pick(range(len(buffer.shape))[::-1])
    distance = min(k.pick((8, 1, 3, 64, 70)), buffer.shape[dim] // 2)
    length = buffer.shape[dim] - distance

    def part(start):
        ranges = [f"{start}:{start} + {length}" if n == dim else ":" for n in range(len(buffer.shape))]
        return f"{buffer.name}[{', '.join(ranges)}]"

    start = k.pick((distance, None, *(f"T.min({c.text}, {distance})" for c in addresses.counters(k))))
    if start is None:
        start = k.scalar(f"shift{distance}", "int32", k.pick((distance, distance // 2)))
    k.write(f"T.copy({', '.join([part(0), part(start)][:: k.pick((1, -1))])})")


def rearrange(k):
    k.pick((reshaped, transposed, overlapping, overlapping))(k)
