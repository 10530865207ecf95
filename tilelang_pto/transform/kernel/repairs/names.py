"""Renames what TileLang's printer would print as bad Python or C++, or as a name that its own text uses."""

from __future__ import annotations

import itertools
import json
import re
import unicodedata
from typing import Any

from tilelang import tvm

from tilelang_pto.tir import nodes, tirx
from tilelang_pto.tir.loops import counter

# The printer itself avoids Python's keywords, `pto`, `tl` and `float`.
_TAKEN = re.compile(r"range|zero_addr|tl_copy_pad_\d+|_tl_\w*|__(?!cond_\d)\w*")
_PART_OF_A_RESULT = re.compile(r"(.+?)(?:_\d+)?_(?:low|high|carry|result|value|next_ptr)")
#: Names that Python allows. The AscendC printer avoids none of them in a vector function.
_TAKEN_IN_CPP = frozenset(
    "abs alignas alignof and_eq asm auto bitand bitor bool case catch char compl const constexpr decltype default "
    "delete do double enum explicit export extern false float friend goto half inline int long max min mutable "
    "namespace new noexcept not_eq nullptr operator or_eq private protected public register short signed sizeof static "
    "struct switch template this throw true typedef typeid typename typeof union unsigned using virtual void volatile "
    "xor xor_eq".split()
)


def _identifier(name: str) -> str:
    return re.sub(r"^(?=\d|$)", "_", re.sub(r"[^A-Za-z0-9_]", "_", name))


def legal_kernel_names(mod: tvm.IRModule) -> tvm.IRModule:
    """A kernel's name also becomes a symbol of the assembler and of C, so it is ASCII."""
    renamed: dict[str, Any] = {}
    if all(_identifier(var.name_hint) == var.name_hint for var in mod.functions):
        return mod
    for var, func in mod.functions.items():
        name = _unused(_identifier(var.name_hint), set(renamed))
        renamed[name] = func.with_attr("global_symbol", name)
    return tvm.IRModule(renamed, mod.attrs, mod.global_infos)


def _unused(wanted: str, taken: set[str]) -> str:
    choices = (f"{wanted}_{number}" if number else wanted for number in itertools.count())
    return next(name for name in choices if name not in taken)


def legal_variable_names(kernel: Any, *, in_cpp: bool = False) -> Any:
    """A lowered kernel whose variables, parameters and buffers all print as themselves."""
    found = nodes(kernel, (tirx.Var, tirx.Bind, tirx.Let, tirx.For, tirx.AttrStmt, tirx.AllocBuffer, tirx.SBlock))
    binds = [node for node in found if isinstance(node, (tirx.Bind, tirx.Let))]
    variables = [*kernel.params, *(node for node in found if isinstance(node, tirx.Var)), *(bind.var for bind in binds)]
    variables += (each[0] for each in map(counter, found) if each)
    variables += (node.buffer.data for node in found if isinstance(node, tirx.AllocBuffer))
    variables += (buffer.data for node in found if isinstance(node, tirx.SBlock) for buffer in node.alloc_buffers)
    names = {var.name for var in variables}
    # A call with two results gets two names, made from that of its variable.
    results = {bind.var.name for bind in binds if isinstance(bind.value, tirx.Call)}

    def is_legal(name: str) -> bool:
        if in_cpp:
            return name not in _TAKEN_IN_CPP
        part = _PART_OF_A_RESULT.fullmatch(name)
        is_python = name.replace(".", "_").isidentifier() and unicodedata.is_normalized("NFKC", name)
        return is_python and not _TAKEN.fullmatch(name) and not (part and part[1] in results)

    better = {name: f"v_{_identifier(name).strip('_')}_" for name in names if not is_legal(name)}
    if not better:
        return kernel
    # Variables are shared with the user's function, so rename them in a copy of the whole graph.
    graph = json.loads(tvm.ir.save_json(kernel))
    table = graph["nodes"]
    for node in list(table):
        if node["type"] in ("tirx.Var", "tirx.SizeVar") and (old := table[node["data"]["name"]])["data"] in better:
            node["data"]["name"] = len(table)
            table.append({**old, "data": better[old["data"]]})
    return tvm.ir.load_json(json.dumps(graph))
