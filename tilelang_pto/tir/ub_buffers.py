"""Carries each buffer's name and bytes past the pass that merges all of UB into one array."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilelang import tvm

from tilelang_pto.tir import call_name, in_ub, rewrite, text, tirx

_POINTER_TAG = "pto.buffer"
_SCALAR_TAGS = "pto.scalar_buffers"
HAND_WRITTEN = "pto.hand_written"
"""Annotates the named pointer that the author's own vector instructions use."""


class Buffer(NamedTuple):
    """A user's buffer and its bytes in UB."""

    name: str
    start: int
    stop: int


def keep_buffer_bounds(merge: Any) -> Any:
    """TileLang's `MergeUBAllocations` pass, followed by a record of where it put each buffer.

    The merge adds a buffer's address to each offset into it, so the same access before and after gives the address.
    A pointer gets its buffer as an annotation, and the function gets a table for scalar accesses.
    """

    def run(mod: Any, _context: Any) -> Any:
        merged = merge(mod)
        tagged = {
            name: _tagged(mod[name.name_hint], func) if isinstance(func, tirx.PrimFunc) else func
            for name, func in merged.functions.items()
        }
        return tvm.IRModule(tagged, merged.attrs, merged.global_infos)

    return tvm.transform.module_pass(run, opt_level=0, name="pto.MergeUBAllocationsKeepingBounds")


def pointer_buffer(call: Any) -> Buffer | None:
    return _parsed(call.annotations.get(_POINTER_TAG)) if call.annotations else None


def pointer_notes(buffer: Buffer) -> dict[str, Any]:
    """The annotations of a pointer into `buffer`."""
    return {_POINTER_TAG: _tag(buffer)}


def scalar_buffers(func: Any) -> dict[int, Buffer | None]:
    """The user's buffer behind each TIR buffer, by `identity`."""
    return {identity(buffer): _parsed(tag) for buffer, tag in func.attrs.get(_SCALAR_TAGS, {}).items()}


def identity(node: Any) -> int:
    """A key for a TVM object. Its Python wrappers differ, and `==` on them builds an expression."""
    return node.__chandle__()


def bits(dtype: Any) -> int:
    """Of one element in memory, where a boolean takes a byte."""
    return (8 if dtype.bits == 1 else dtype.bits) * dtype.lanes


def _tag(buffer: Buffer) -> Any:
    return tirx.StringImm(f"{buffer.start}:{buffer.stop}:{buffer.name}")


def _parsed(tag: Any) -> Buffer | None:
    if tag is None:
        return None
    start, stop, name = text(tag).split(":", 2)
    return Buffer(name, int(start), int(stop))


def _is_pointer(node: Any) -> bool:
    return call_name(node) == "tirx.tvm_access_ptr"


def _accesses(func: Any, sizes: dict[int, int]) -> list[Any]:
    """Pointers, scalar loads and stores, once for each time that they appear. Fills in the UB allocations' sizes."""
    found: list[Any] = []

    def visit(node: Any) -> None:
        if isinstance(node, tirx.AllocBuffer):
            shape = node.buffer.shape
            if in_ub(node.buffer) and len(shape) == 1 and isinstance(shape[0], tirx.IntImm):
                sizes[identity(node.buffer.data)] = (shape[0].value * bits(node.buffer.dtype) + 7) // 8
        elif not isinstance(node, tirx.Call) or _is_pointer(node):
            found.append(node)

    rewrite(func.body, visit, tirx.Call, tirx.BufferLoad, tirx.BufferStore, tirx.AllocBuffer)
    return found


def _parts(access: Any) -> tuple[Any, Any, Any]:
    """The storage, the offset and the element type."""
    if isinstance(access, tirx.Call):
        return access.args[1], access.args[2], access.args[0].dtype
    return access.buffer.data, access.indices[0], access.buffer.dtype


def _shift(old: Any, new: Any) -> int | None:
    """The constant that the merge added to an offset. Loads inside it changed too, so they count as zero."""

    def without_loads(offset: Any) -> Any:
        statement = tirx.Evaluate(offset)
        zero = lambda load: tirx.const(0, load.dtype)  # noqa: E731
        return tirx.stmt_functor.ir_transform(statement, zero, None, ["tirx.BufferLoad"]).value

    shift = tvm.arith.Analyzer().simplify(without_loads(new) - without_loads(old))
    return shift.value if isinstance(shift, tirx.IntImm) else None


def _tagged(before: Any, after: Any) -> Any:
    sizes: dict[int, int] = {}
    old_accesses, new_accesses = _accesses(before, sizes), _accesses(after, {})
    if not sizes or len(old_accesses) != len(new_accesses):
        return after
    pairs = [(identity(_parts(old)[0]), old, new) for old, new in zip(old_accesses, new_accesses, strict=True)]
    tags: dict[int, Any] = {}
    for key, old, new in pairs:
        if key in sizes and key not in tags:
            storage, offset, dtype = _parts(old)
            if (shift := _shift(offset, _parts(new)[1])) is not None:
                start = shift * bits(dtype) // 8
                tags[key] = _tag(Buffer(storage.name, start, start + sizes[key]))
    scalars = {new.buffer: tags[key] for key, _, new in pairs if key in tags and not isinstance(new, tirx.Call)}
    pointers = (tags.get(key) for key, _, new in pairs if isinstance(new, tirx.Call))

    def tag_pointer(call: Any) -> Any:
        tag = next(pointers) if _is_pointer(call) else None
        return None if tag is None else tirx.Call(call.dtype, call.op, call.args, {_POINTER_TAG: tag})

    return rewrite(after, tag_pointer, tirx.Call).with_attr(_SCALAR_TAGS, scalars)
