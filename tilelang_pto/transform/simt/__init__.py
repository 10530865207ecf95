"""Passes over `T.SimtVF` regions."""

from tilelang_pto.transform.simt.all_reduce import SplitWideAllReduce
from tilelang_pto.transform.simt.persistent import CheckPersistentFragments
from tilelang_pto.transform.simt.residency import PersistFragments
from tilelang_pto.transform.simt.to_simd import SimtToSimd

__all__ = ["CheckPersistentFragments", "PersistFragments", "SimtToSimd", "SplitWideAllReduce"]
