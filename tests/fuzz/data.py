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
    """The whole range of an integer type, or floats with NaN, infinities, both zeros and rounding ties among them."""
    rng = np.random.default_rng(seed)
    values = tame(shape, dtype, seed)
    if dtype == "bool":
        return values
    if _is_float(dtype):
        top = float(ml_dtypes.finfo(dtype).max)
        edges = [np.nan, np.inf, -np.inf, 0.0, -0.0, top, -top, 0.5, -2.5, 255.5, 65520.0, 2.0**31, 1 + 2.0**-11, 0.1]
        others = np.array(edges, np.float32)[rng.integers(0, len(edges), shape)]
        return np.where(rng.random(shape) < 0.15, others, values.astype(np.float32)).astype(dtype)
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max, limits.max - 1, 0], dtype)
    anything = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.choose(rng.integers(0, 3, shape), [values, anything, rng.choice(edges, shape)])


def normal(shape, dtype, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def indices(shape, dtype, seed, below):
    return np.random.default_rng(seed).integers(0, below, shape).astype(dtype)


def distinct(shape, dtype, seed, below):
    """Indices that do not repeat along the last axis."""
    return np.random.default_rng(seed).random((*shape[:-1], below)).argsort()[..., : shape[-1]].astype(dtype)
