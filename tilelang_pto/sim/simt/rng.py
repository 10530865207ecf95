"""`tl.PhiloxRNG`: the Philox-4x32-10 generator of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine.code import Code, Step, scalar_function
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.tracer.builder import builder, by_name
from tilelang_pto.sim.tracer.control import Branch
from tilelang_pto.sim.tracer.values import DType, Traced, binary, cast, unary

_U32, _U64, _I32, _F32 = map(DType, ("ui32", "ui64", "i32", "f32"))
_ROUNDS = 10
_MULTIPLIERS = (np.uint64(0xD2511F53), np.uint64(0xCD9E8D57))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)
_LEAST_UNIFORM = 1e-7  # keeps the logarithm of Box-Muller finite


def _mixed(product: Array, word: Array, key: Array) -> Array:
    mixed: Array = (product >> _HALF) ^ (word ^ key)
    mixed &= _LOW
    return mixed


@functools.lru_cache(maxsize=1)
def _block(*operands: tuple[tuple[int, ...], bytes]) -> tuple[Array, ...]:
    """The four words of a block, which four draws in a row ask for. Only the even words have clean upper halves."""
    block, sequence, seed = (np.frombuffer(data, np.uint64).reshape(shape) for shape, data in operands)
    words, key = [block & _LOW, block >> _HALF, sequence & _LOW, sequence >> _HALF], (seed, seed >> _HALF)
    for _ in range(_ROUNDS):
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        words = [_mixed(second, words[1], key[0]), second, _mixed(first, words[3], key[1]), first]
        key = key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]
    return tuple(word.astype(np.uint32) for word in words)


def _word(position: Array, *operands: Array) -> Array:
    words = _block(*((x.shape, x.tobytes()) for x in operands))
    return words[position.item()] if position.size == 1 else np.choose(position.astype(np.intp), words)


def _draw(code: Code, op: Op) -> Step:
    evaluate = scalar_function(op, _word)

    def step(cores: Cores, env: Env) -> None:
        env[op.results[0].id] = evaluate([env[value.id] for value in op.operands])

    return step


class PhiloxRNG:
    """One thread's stream. The caller carries the number of draws so far, so the object holds no changing state."""

    def __init__(self, seed: Any, sequence: Any, offset: Any) -> None:
        self._seed, self._sequence, self._offset = (cast(x, _U64) for x in (seed, sequence, offset))

    def rand(self, draws: Traced) -> tuple[Traced, Traced]:
        """Draw n is word n % 4 of block n // 4."""
        position = (self._offset & 3) + (draws & 3)
        block = (self._offset >> 2) + (draws >> 2) + (position >> 2)
        operands = [x.value for x in (cast(position & 3, _U32), block, self._sequence, self._seed)]
        (word,) = builder().emit("simt.philox", operands, [operands[0].type]).results
        return cast(Traced(word), _I32), draws + 1

    def rand_uniform(self, draws: Traced) -> tuple[Traced, Traced]:
        word, draws = self.rand(draws)
        return cast(cast(word, _U32), _F32) * 2.0**-32 + 2.0**-33, draws

    def rand_normal(self, draws: Traced, spare: Traced, has_spare: Traced) -> tuple[Traced, ...]:
        """Box-Muller makes two values from two draws: the sine now, and the cosine for the next call."""
        branch = Branch(has_spare == 0)
        with branch.arm(0):
            first, after = self.rand_uniform(draws)
            second, after = self.rand_uniform(after)
            radius = unary("sqrt", -2.0 * unary("log", binary("max", first, _LEAST_UNIFORM)))
            angle = math.tau * second
            fresh = radius * unary("sin", angle), after, radius * unary("cos", angle), _I32(1)
        kept = spare, draws, spare, _I32(0)
        return tuple(branch.merge("the generator's state", *arms) for arms in zip(fresh, kept, strict=True))


TL = by_name(PhiloxRNG)
STEPS = {"simt.philox": _draw}
