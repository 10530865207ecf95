"""Launches both vector sub-cores of a kernel that has no cube work.

PTODSL has a launch with sub-cores only for kernels with cube work. Any other is a vector launch, where each block is
one core and has the sub-core id 0. So each sub-core becomes a block of its own.

Before:  launch n blocks:      bx = block;       sid = sub-core
After:   launch 2 * n blocks:  bx = block // 2;  sid = block % 2

Those blocks are not paired. A kernel whose two sub-cores signal each other gets a token piece of cube work instead.
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.transform.kernel.printable.cube_calls import idle_cube_work

_BLOCK, _SUBCORE = "blockIdx.x", "cthread"
_SUBCORES = 2
_ALL_CORES = 0
"""The mode of a cross-core flag that joins all vector cores. The others join those of one group."""


def _tag(stmt: Any) -> str:
    return str(stmt.node.thread_tag) if tir.is_launch(stmt) else ""


def _second_matters(launch: Any) -> bool:
    """Otherwise the second sub-core only stores again what the first does."""
    found = tir.nodes(launch.body)
    counted = any(word in tir.call_name(node) for node in found for word in ("atomic", "cross_core", "extern"))
    return counted or any(node.same_as(launch.node.var) for node in found)


def _loses_a_subcore(func: Any) -> bool:
    found = [site.stmt for site in Outline(func).walk(outside_regions)]
    has_cube = any(tir.is_block(node, "CUBE") for node in found)
    pairs = [node for node in found if _tag(node) == _SUBCORE and int(node.value) == _SUBCORES]
    return not has_cube and any(map(_second_matters, pairs))


def _signals_in_group(func: Any) -> bool:
    flags = (call for call in tir.nodes(func, tirx.Call) if tir.call_name(call).startswith("tl.ascend_cross_core"))
    return any(int(call.args[0]) != _ALL_CORES for call in flags)


def _with_idle_cube(kernel: Any) -> Any:
    cube = tirx.SBlock([], [], [], "CUBE", idle_cube_work())
    return kernel.with_body(tirx.SeqStmt([cube, kernel.body]))


def _as_blocks(kernel: Any) -> Any:
    block = tirx.Var("core", "int32")

    def launch(stmt: Any) -> Any:
        if _tag(stmt) == _SUBCORE:
            sid = block % _SUBCORES
            body = tirx.stmt_functor.substitute(stmt.body, {stmt.node.var: sid.astype(stmt.node.var.dtype)})
            return body if int(stmt.value) == _SUBCORES else tirx.IfThenElse(tirx.EQ(sid, 0), body, None)
        if _tag(stmt) != _BLOCK:
            return None
        extent = stmt.value.astype("int32") * _SUBCORES
        axis = tirx.IterVar(tvm.ir.Range(0, extent), block, tirx.IterVar.ThreadIndex, _BLOCK)
        index = (block // _SUBCORES).astype(stmt.node.var.dtype)
        body = tirx.stmt_functor.substitute(stmt.body, {stmt.node.var: index})
        return tirx.AttrStmt(axis, "thread_extent", extent, body)

    extents = {tag: size * _SUBCORES if tag == _BLOCK else size for tag, size in kernel.attrs["thread_extent"].items()}
    return tir.rewrite(kernel, launch, tirx.AttrStmt).with_attr("thread_extent", extents)


def _with_own_threads(func: Any) -> Any:
    """TileLang copies a `T.SimtVF` region for each sub-core, and its printer refuses two with one thread variable."""
    seen = set()

    def launch(stmt: Any) -> Any:
        if not _tag(stmt).startswith("threadIdx"):
            return None
        if (old := stmt.node.var) not in seen:
            return seen.add(old)
        axis = tirx.IterVar(stmt.node.dom, tirx.Var(old.name, old.dtype), tirx.IterVar.ThreadIndex, _tag(stmt))
        return tir.replace(stmt, node=axis, body=tirx.stmt_functor.substitute(stmt.body, {old: axis.var}))

    return tir.rewrite(func, launch, tirx.AttrStmt)


def launch_subcores(mod: tvm.IRModule) -> tvm.IRModule:
    """Takes the host and device functions as TileLang's passes leave them."""
    mod = tir.map_functions(mod, _with_own_threads)
    mod = tir.map_functions(mod, lambda f: _with_idle_cube(f) if _loses_a_subcore(f) and _signals_in_group(f) else f)
    kernels = {str(func.attrs["global_symbol"]): func for func in mod.functions.values() if _loses_a_subcore(func)}
    if not kernels:
        return mod

    def doubled(call: Any) -> Any:
        kernel = kernels.get(tir.text(call.args[0])) if tir.call_name(call) == "tirx.tvm_call_packed" else None
        if kernel is None:
            return None
        args = list(call.args)
        args[1 + len(kernel.params) + list(kernel.attrs["tirx.kernel_launch_params"]).index(_BLOCK)] *= _SUBCORES
        return tir.replace(call, args=args)

    def repaired(func: Any) -> Any:
        return _as_blocks(func) if _loses_a_subcore(func) else tir.rewrite(func, doubled, tirx.Call)

    return tir.map_functions(mod, repaired)
