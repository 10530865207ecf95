"""`tl.PhiloxRNG`: the Philox-4x32-10 generator of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""

from __future__ import annotations

import math
from typing import Any

from tilelang_pto.sim.tracer.builder import by_name
from tilelang_pto.sim.tracer.values import DType, Traced, binary, cast, select, unary

_U32, _U64, _I32, _F32 = map(DType, ("ui32", "ui64", "i32", "f32"))
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LEAST_UNIFORM = 1e-7  # keeps the logarithm of Box-Muller finite


def _halves(x: Traced) -> tuple[Traced, Traced]:
    return cast(x, _U32), cast(x >> 32, _U32)


class PhiloxRNG:
    """One thread's stream. The caller carries the number of draws so far, so the object holds no changing state."""

    def __init__(self, seed: Any, sequence: Any, offset: Any) -> None:
        self._seed, self._sequence, self._offset = (cast(x, _U64) for x in (seed, sequence, offset))

    def rand(self, draws: Traced) -> tuple[Traced, Traced]:
        """Draw n is word n % 4 of block n // 4."""
        position = (self._offset & 3) + (draws & 3)
        block = (self._offset >> 2) + (draws >> 2) + (position >> 2)
        words, key = [*_halves(block), *_halves(self._sequence)], _halves(self._seed)
        for _ in range(_ROUNDS):
            first, second = (_halves(cast(word, _U64) * m) for word, m in zip(words[::2], _MULTIPLIERS, strict=True))
            words = [second[1] ^ words[1] ^ key[0], second[0], first[1] ^ words[3] ^ key[1], first[0]]
            key = key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]
        odd = (position & 1) != 0
        word = select((position & 2) != 0, select(odd, words[3], words[2]), select(odd, words[1], words[0]))
        return cast(word, _I32), draws + 1

    def rand_uniform(self, draws: Traced) -> tuple[Traced, Traced]:
        word, draws = self.rand(draws)
        return cast(cast(word, _U32), _F32) * 2.0**-32 + 2.0**-33, draws

    def rand_normal(self, draws: Traced, spare: Traced, has_spare: Traced) -> tuple[Traced, ...]:
        """Box-Muller makes two values from two draws: the sine now, and the cosine for the next call."""
        first, after = self.rand_uniform(draws)
        second, after = self.rand_uniform(after)
        radius, angle = unary("sqrt", -2.0 * unary("log", binary("max", first, _LEAST_UNIFORM))), math.tau * second
        fresh = has_spare == 0
        return (
            select(fresh, radius * unary("sin", angle), spare),
            select(fresh, after, draws),
            select(fresh, radius * unary("cos", angle), spare),
            select(fresh, _I32(1), _I32(0)),
        )


TL = by_name(PhiloxRNG)
