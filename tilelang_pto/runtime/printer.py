"""TileLang's PTODSL printer, and the way back from a printed line to the author's."""

from __future__ import annotations

import bisect
import builtins
import difflib
import itertools
import re
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tilelang import ir, tvm
from tilelang.engine.lower import _prepare_device_codegen_mod

from tilelang_pto.diagnostics import Diagnostic, Span, refusal
from tilelang_pto.runtime import review
from tilelang_pto.runtime.errors import kernel_span, reworded, tilelangs_words
from tilelang_pto.tir import call_name, is_block, map_functions, nodes, rewrite, tirx
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.tir.printed_calls import SIMULATOR
from tilelang_pto.tir.regions import READABLE
from tilelang_pto.tir.spans import naming, user_span
from tilelang_pto.tir.ub_buffers import pointer_buffer

_MARK = re.compile(r"""\s*["']tilelang_pto statement (\d+)["'];?""")
_SIMULATOR_CALL = re.compile(rf"\b{re.escape(SIMULATOR)}\.(\w+)\(")
_WAY_OUT = 'change that, or build stock TileLang\'s AscendC for a device with target="asc"'
_PRINTED = (tirx.Bind, tirx.BufferStore, tirx.Evaluate, tirx.For, tirx.IfThenElse, tirx.While, tirx.SBlock)


def source_lines(device_mod: tvm.IRModule, source: str, func: Any) -> dict[int, Span]:
    """Map the line numbers of `source`, printed from the final device TIR, to the lines that they came from.

    `func` is the kernel as written, which has the lines of its scalar stores and copies.
    """
    return _printed_lines(_prepare_device_codegen_mod(_with_lines(device_mod, func)), source)


def _buffer_name(operand: Any, named: dict[Any, Any]) -> str:
    """Of one side of a copy: a region as written, or a pointer once lowered."""
    if call_name(operand) == "tirx.tvm_access_ptr":
        return str((pointer_buffer(named.get(operand.args[1], operand)) or operand.args[1]).name)
    return next((str(load.buffer.name) for load in nodes(operand, tirx.BufferLoad)[::-1]), "")


def _stores(funcs: Iterable[Any]) -> dict[tuple[str, frozenset[str]], list[Any]]:
    """The stores and copies in order, by the names of the buffer that they write and of those that they read."""
    found = defaultdict(list)
    named = {bind.var: bind.value for func in funcs for bind in nodes(func, tirx.Bind) if call_name(bind.value)}
    for stmt in (stmt for func in funcs for stmt in nodes(func, (tirx.BufferStore, tirx.Evaluate))):
        if isinstance(stmt, tirx.BufferStore):
            found[stmt.buffer.name, frozenset(load.buffer.name for load in nodes(stmt, tirx.BufferLoad))].append(stmt)
        elif (lowered := call_name(stmt).startswith("tl.ascend_copy_")) or call_name(stmt).endswith("copy"):
            source, target = (_buffer_name(side, named) for side in list(stmt.value.args)[:2][:: -1 if lowered else 1])
            found[f"copy to {target}", frozenset([source])].append(stmt)
    return found


def _with_lines(mod: tvm.IRModule, func: Any) -> tvm.IRModule:
    """TileLang's passes drop the line of a store or copy, so take it from the one in `func` with the same buffers."""
    written, spans = _stores([func]), dict[Any, Any]()
    for key, stores in _stores(mod.functions.values()).items():
        alike = written.get(key) or [store for other in written if other[0] == key[0] for store in written[other]]
        if len(alike) == 1 or (key in written and len(alike) == len(stores)):
            spans.update(zip(stores, itertools.cycle(map(ir.get_stmt_span, alike))))

    def place(stmt: Any) -> Any:
        if user_span(spans.get(stmt)) is None:
            return None
        if isinstance(stmt, tirx.Evaluate):
            return None if user_span(ir.get_stmt_span(stmt)) else tirx.Evaluate(stmt.value, spans[stmt])
        return tirx.BufferStore(stmt.buffer, stmt.value, stmt.indices, stmt.predicate, spans[stmt])

    kinds = ["tirx.BufferStore", "tirx.Evaluate"]
    return map_functions(mod, lambda f: f.with_body(tirx.stmt_functor.ir_transform(f.body, place, None, kinds)))


def printed(device_mod: tvm.IRModule) -> str:
    """The text of a variant of the final device TIR."""
    return _print(_prepare_device_codegen_mod(device_mod))


def _print(mod: tvm.IRModule) -> str:
    target = next(iter(mod.functions.values())).attrs["target"]
    name = f"target.build.tilelang_{'pto' if 'pto' in target.keys else 'ascend'}_without_compile"
    return as_we_print(mod, str(tvm.ffi.get_global_func(name)(mod, target).inspect_source()))


def has_our_code(device_mod: tvm.IRModule) -> bool:
    return any(READABLE in kernel.attrs for kernel in device_mod.functions.values())


def as_we_print(device_mod: tvm.IRModule, source: str) -> str:
    """TileLang's text of a module. Where the vector code is ours, its floats are in decimal."""
    return review.with_decimal_floats(source) if has_our_code(device_mod) else source


def matching_lines(a: list[str], b: list[str]) -> list[tuple[int, int]]:
    """The positions in each text of the lines that they share."""
    blocks = [(0, 0, len(a))] if a == b else difflib.SequenceMatcher(None, a, b).get_matching_blocks()
    return [(i + step, j + step) for i, j, size in blocks for step in range(size)]


def _printed_lines(mod: tvm.IRModule, source: str) -> dict[int, Span]:
    """The printer keeps no positions, so print a copy with a mark before each statement, and align the two texts."""
    spans: list[Span | None] = []

    def mark(stmt: Any) -> Any:
        spans.append(user_span(ir.get_stmt_span(stmt)))
        return tirx.SeqStmt([tirx.Evaluate(tirx.StringImm(f"tilelang_pto statement {len(spans) - 1}")), stmt])

    lines: list[str] = []
    origins: list[Span | None] = []
    origin = None
    for line in _print(map_functions(mod, lambda kernel: rewrite(kernel, mark, *_PRINTED))).splitlines():
        if found := _MARK.fullmatch(line):
            origin = spans[int(found[1])]
        else:
            origin = origin if line.startswith(" ") else None
            lines.append(line)
            origins.append(origin)
    return {theirs + 1: span for ours, theirs in matching_lines(lines, source.splitlines()) if (span := origins[ours])}


def _global_reads(scope: symtable.SymbolTable) -> Iterator[str]:
    for child in scope.get_children():
        yield from (symbol.get_name() for symbol in child.get_symbols() if symbol.is_global())
        yield from _global_reads(child)


def _complaint(mod: tvm.IRModule) -> str:
    try:
        _print(mod)
    except (ValueError, tvm.error.InternalError) as error:
        return tilelangs_words(error)
    return ""


def _refused_line(mod: tvm.IRModule) -> Span | None:
    """The printer names no place, so look for the shortest start of a kernel that draws the same complaint."""
    complaint = _complaint(mod)
    for name, func in mod.functions.items():
        outline = Outline(func)
        sites = [site for site in outline.sites if not is_block(site.stmt, "CUBE", "VECTOR")]

        def fails(count: int, outline: Outline = outline, sites: list[Site] = sites, name: Any = name) -> bool:
            start = outline.rebuild(dict.fromkeys(sites[count:], lambda stmt: None))
            return _complaint(tvm.IRModule({name: start})) == complaint

        if 0 < (count := bisect.bisect_left(range(len(sites) + 1), True, key=fails)) <= len(sites):
            return span if (span := sites[count - 1].span).line else None
    return None


def checked_print(print_module: Any, mod: tvm.IRModule, target: tvm.target.Target) -> Any:
    """Print, and refuse text with an undefined name: the printer spells a call it does not know as C would."""
    try:
        printed = print_module(mod, target)
    except (ValueError, tvm.error.InternalError) as error:
        message = "TileLang's PTO printer cannot print this"
        span, cause = _refused_line(mod) or kernel_span(mod), tilelangs_words(error)
        raise reworded(error, Diagnostic("error", "tilelang", span, message, cause, _WAY_OUT)) from None
    source = printed.inspect_source()
    try:
        top = symtable.symtable(source, "<emitted>", "exec")
    except SyntaxError as error:
        cause = f"{error.msg} in `{(error.text or '').strip()}`, from a name or a callback that is meant for C"
        c_name = re.search(r"\w+(::\w+)+", error.text or "")
        span = naming(c_name[0], kernel_span(mod)) if c_name else kernel_span(mod)
        raise refusal("tilelang", span, "the PTODSL text is not Python", cause=cause, fix=_WAY_OUT) from None
    for name in sorted(set(_global_reads(top)) - set(top.get_identifiers()) - set(vars(builtins))):
        uses = (number for number, line in enumerate(source.splitlines(), 1) if re.search(rf"\b{name}\b", line))
        raise refusal(
            "unknown-call",
            _printed_lines(mod, source).get(next(uses)) or naming(name, kernel_span(mod)),
            f"PTODSL has no `{name}`",
            cause="neither PTODSL nor the simulator can call a function that is written in C",
            fix=_WAY_OUT,
        )
    return printed


def check_for_device(device_mod: tvm.IRModule, source: str) -> None:
    """Refuse to hand `source` to the real toolchain if it has a call that only the simulator knows."""
    if found := _SIMULATOR_CALL.search(source):
        line = source.count("\n", 0, found.start()) + 1
        raise refusal(
            "unknown-call",
            _printed_lines(_prepare_device_codegen_mod(device_mod), source).get(line, kernel_span(device_mod)),
            f"PTODSL has no `{found[1]}`",
            cause="the simulator runs this call, but the PTO toolchain cannot build it for a device",
            fix='build stock TileLang\'s AscendC with target="asc", or simulate with execution_backend="sim"',
        )
