"""Inputs of generated kernels. A saved kernel lists one of these calls for each of its parameters."""

import ml_dtypes
import numpy as np


def _is_float(dtype):
    return "float" in dtype


def tame(shape, dtype, seed):
    """Small integers, or multiples of 1/8, with ties and zeros. Short sums and products of these are exact."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if _is_float(dtype):
        return (rng.integers(-32, 33, shape) / 8).astype(np.float32).astype(dtype)
    return rng.integers(0 if dtype.startswith("u") else -20, 21, shape).astype(dtype)


def wild(shape, dtype, seed):
    """The whole range of an integer type, or floats with NaN, infinities, both zeros, subnormals and ties."""
    rng = np.random.default_rng(seed)
    values = tame(shape, dtype, seed)
    if dtype == "bool":
        return values
    if _is_float(dtype):
        top, least = float(ml_dtypes.finfo(dtype).max), float(ml_dtypes.finfo(dtype).smallest_subnormal)
        edges = [np.nan, np.inf, -np.inf, 0.0, -0.0, top, -top, 0.5, -2.5, 255.5, 65520.0, 2.0**31, 1 + 2.0**-11, 0.1]
        edges += [least, -5 * least, 464.0, -465.0, 61440.0]
        others = np.array(edges, np.float32)[rng.integers(0, len(edges), shape)]
        return np.where(rng.random(shape) < 0.15, others, values.astype(np.float32)).astype(dtype)
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max, limits.max - 1, 0], dtype)
    anything = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.choose(rng.integers(0, 3, shape), [values, anything, rng.choice(edges, shape)])


def patterns(shape, dtype, seed):
    """Floats of every exponent with full significands, many of them subnormal or in the range of a narrower type."""
    if not _is_float(dtype):
        return wild(shape, dtype, seed)
    rng, bits = np.random.default_rng(seed), f"uint{8 * np.dtype(dtype).itemsize}"
    anything = rng.integers(0, np.iinfo(bits).max, shape, bits, endpoint=True)
    subnormal = (
        anything >> (ml_dtypes.finfo(dtype).nexp + 1) >> rng.integers(0, ml_dtypes.finfo(dtype).nmant, shape, bits)
    )
    moderate = np.ldexp(normal(shape, "float32", seed), rng.integers(-26, 18, shape)).astype(dtype)
    kinds = [anything, subnormal, moderate.view(bits), moderate.view(bits), wild(shape, dtype, seed).view(bits)]
    return np.choose(rng.integers(0, len(kinds), shape), kinds).view(dtype)


def normal(shape, dtype, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def indices(shape, dtype, seed, below):
    return np.random.default_rng(seed).integers(0, below, shape).astype(dtype)


def distinct(shape, dtype, seed, below):
    """Indices that do not repeat along the last axis."""
    return np.random.default_rng(seed).random((*shape[:-1], below)).argsort()[..., : shape[-1]].astype(dtype)
