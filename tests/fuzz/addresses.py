"""Buffer accesses that stay in bounds and keep every enclosing `T.Parallel` loop free of races."""

import re


def _plus(text, offset):
    return f"{text} + {offset}" if offset else text


def _offset(k, room):
    return min(k.pick((0, 0, 0, 0, 1, 8, 3, 16, room)), room)


def counters(k):
    return [name for name in k.names if name.extent]


def _as_index(buffer, scope):
    load = f"{buffer.name}[{', '.join(counter.text for counter in scope)}]"
    return load if buffer.dtype == "int32" else f'T.cast({load}, "int32")'


def table(k, kind, counter, size):
    """A load of an index below `size`, from a buffer that nothing writes."""
    fits = [t for t, top in (("int32", size), ("int16", 2**15), ("uint8", 256), ("uint32", size)) if size <= top]
    dtype = k.pick(["int32"] * 4 + fits)
    # Each new table is one more copy from global memory, and those are what TileLang's scheduler is slow at.
    known = [b for b in k.shared if (b.shape, b.data) == ((counter.extent,), f"{kind}:{size}")]
    buffer = known[0] if known else k.new_shared((counter.extent,), dtype, f"{kind}:{size}", "p")
    return _as_index(buffer, [counter])


def repeating(k, size):
    """A load of an index below `size`, with an entry for each iteration of the parallel loops. Entries repeat."""
    scope = [counter for nest in k.nests for counter in nest.counters]
    dtype = k.pick(("int32", "int32", "int32", "int16", "uint32"))
    return _as_index(k.new_shared([c.extent for c in scope], dtype, f"indices:{size}", "p"), scope)


def one_to_one(k, counter, size):
    """An index below `size` that differs for each value of `counter`."""
    text, extent = counter.text, counter.extent
    form = k.weighted({"shifted": 12, "strided": 8 * (size >= 2 * extent), "reversed": 1, "rotated": 1, "table": 1})
    if form == "strided":
        stride = min(k.pick((2, 3, 4, 8)), size // extent)
        return _plus(f"{stride} * {text}", _offset(k, size - 1 - stride * (extent - 1)))
    if form == "reversed":
        return f"{extent - 1 + _offset(k, size - extent)} - {text}"
    if form == "rotated":
        return f"({text} + {k.pick((1, 8, 5, 64))}) % {size}"
    if form == "table":
        return table(k, "distinct", counter, size)
    return _plus(text, _offset(k, size - extent))


def any_index(k, size, taken=()):
    """An index below `size`. A counter that runs over just that size, and is not `taken`, is the likely one."""
    scope = counters(k)
    free = [c for c in reversed(scope) if c.text not in taken and c.extent <= size]
    natural = [c for c in free if c.extent == size] or free
    if natural and not k.strays(20):
        counter = natural[0] if not k.chance(15) else k.pick(natural)
        return one_to_one(k, counter, size), counter.text
    if not scope or size == 1:
        return str(k.pick((0, size - 1, size // 2))), None
    counter, other = k.pick(scope[::-1]), k.pick(scope)
    text, form = counter.text, k.pick(("constant", "group", "group", "cycle", "table", "table", "clamp", "flat"))
    if form == "group":
        group = max(k.pick((2, 4, 8, 16, 32, 3, 64)), -(-counter.extent // size))
        return f"{text} // {group}", text
    if form == "cycle":
        return f"{text} % {min(k.pick((2, 8, 4, 16, 7, size)), size)}", text
    if form == "table":
        return table(k, "indices", counter, size), text
    if form == "clamp":
        return k.pick((f"T.min({text} + 1, {size - 1})", f"T.clamp({text} - 2, 0, {size - 1})")), text
    if form == "flat":
        pitch = k.pick((1, counter.extent, 8))
        flat = f"{other.text} * {pitch} + {text}"
        return (flat if (other.extent - 1) * pitch + counter.extent <= size else f"({flat}) % {size}"), text
    return str(k.pick((0, size - 1, size // 2))), None


def new_shape(k, scope):
    """A shape that suits the counters in `scope`: as a rule their extents, but also padded, transposed or flat."""
    shape = [counter.extent for counter in scope] or [k.pick((k.columns, 1, 8))]
    form = k.weighted({"plain": 10, "padded": 4, "wide": 2, "planes": 1, "transposed": 1, "flat": 1})
    if form == "padded":
        shape[-1] += k.pick((8, 1, -shape[-1] % 64, 3, 32))
    elif form == "wide":
        shape[-1] *= k.pick((2, 3, 4))
    elif form == "planes":
        shape.insert(k.pick((0, len(shape))), k.pick((2, 3, 4)))
    elif form == "transposed":
        shape.reverse()
    elif form == "flat" and len(shape) > 1:
        shape[-2:] = [shape[-2] * shape[-1]]
    return shape


def _fixed(k, buffer):
    """The indices of `buffer` that enclosing loops have claimed, or None if they claimed another view of it."""
    fixed = {}
    for nest in k.nests:
        view, indices = nest.claims.get(buffer.storage, (buffer, {}))
        if view is not buffer:
            return None
        fixed |= indices
    return fixed


def _subscript(k, buffer, fixed):
    taken = set(re.findall(r"\w+", " ".join(fixed.values())))
    indices = dict(fixed)
    for dim in reversed(range(len(buffer.shape))):
        if dim not in indices:
            indices[dim], counter = any_index(k, buffer.shape[dim], taken)
            taken.add(counter)
    return f"{buffer.name}[{', '.join(indices[dim] for dim in sorted(indices))}]"


def _recent(k, buffers):
    """Written buffers are the likely choice, so that statements depend on each other."""
    written = [b for b in buffers if b.storage.written]
    return k.pick((written if written and not k.chance(35) else buffers)[::-1])


def load(k, dtype):
    """The text of a load, and its dtype, which is `dtype` unless an existing buffer has another."""
    usable = [b for b in k.visible if _fixed(k, b) is not None]
    if usable and not k.strays(25):
        buffer = _recent(k, usable)
    else:
        scope = counters(k)[-3:]
        if len(scope) > 1 and k.chance(35):
            del scope[k.below(len(scope))]
        buffer = k.new_shared(new_shape(k, scope), k.any_dtype(storage=True) if k.chance(25) else dtype)
    for nest in k.nests:
        if buffer.storage not in nest.claims:
            nest.read.add(buffer.storage)
    return _subscript(k, buffer, _fixed(k, buffer)), buffer.dtype


def _placement(k, buffer):
    """For each nest with no claim on `buffer` yet, the counters that each dimension would take. None if none fits."""
    fixed = _fixed(k, buffer)
    if fixed is None or any(buffer.storage in nest.read for nest in k.nests):
        return None
    free, plan = [dim for dim in reversed(range(len(buffer.shape))) if dim not in fixed], []
    for nest in reversed([nest for nest in k.nests if buffer.storage not in nest.claims]):
        waiting = list(nest.counters)
        while waiting:
            group = [waiting.pop()]
            if len(free) <= len(waiting) and waiting:
                group.insert(0, waiting.pop())
            need = group[0].extent * (group[1].extent if group[1:] else 1)
            fitting = sorted((dim for dim in free if buffer.shape[dim] >= need), key=lambda dim: buffer.shape[dim])
            if not fitting:
                return None
            free.remove(fitting[0])
            plan.append((nest, fitting[0], group))
    return plan


def _claim(k):
    """A buffer that this place may write, claimed in every enclosing nest."""
    usable = [b for b in k.visible if _placement(k, b) is not None]
    if usable and not k.chance(20 if k.dense else 35):
        buffer = _recent(k, usable)
    else:
        parallel = [counter for nest in k.nests for counter in nest.counters]
        scope = counters(k) if len(counters(k)) <= 3 and k.chance(50) else parallel
        buffer = k.new_shared(new_shape(k, scope), k.any_dtype(storage=True))
        if _placement(k, buffer) is None:
            buffer.shape = tuple(counter.extent for counter in parallel)
    for nest, dim, group in _placement(k, buffer):
        flat = f"{group[0].text} * {group[-1].extent} + {group[-1].text}"
        index = flat if group[1:] else one_to_one(k, group[0], buffer.shape[dim])
        nest.claims.setdefault(buffer.storage, (buffer, {}))[1][dim] = index
    buffer.storage.written = True
    return buffer


def target(k):
    """The text of an element that may be stored to, and its dtype."""
    buffer = _claim(k)
    return _subscript(k, buffer, _fixed(k, buffer)), buffer.dtype


def owned_slice(k):
    """A slice that belongs to the current iteration alone, and its dtype. None if the buffer has no free dimension."""
    buffer = _claim(k)
    fixed = _fixed(k, buffer)
    indices = [fixed.get(dim, ":") for dim in range(len(buffer.shape))]
    return (f"{buffer.name}[{', '.join(indices)}]" if ":" in indices else None), buffer.dtype


def window(k, shape, dtype=None, writes=False, avoid=()):
    """A buffer or slice of exactly `shape`, outside any `T.Parallel` loop, and its buffer."""

    def fits(b):
        roomy = len(b.shape) == len(shape) and all(size >= n for size, n in zip(b.shape, shape, strict=True))
        return roomy and dtype in (None, b.dtype) and all(b.storage is not other.storage for other in avoid)

    usable = [b for b in k.visible if fits(b)]
    whole = [b for b in usable if b.shape == tuple(shape)]
    if usable and not k.strays(25):
        buffer = _recent(k, whole if whole and not k.chance(25) else usable)
    else:
        padding = k.pick((0, 0, 0, 8, 5))
        buffer = k.new_shared((*shape[:-1], shape[-1] + padding), dtype or k.any_dtype())
    buffer.storage.written |= writes
    if buffer.shape == tuple(shape):
        return buffer.name, buffer
    starts = [_offset(k, size - n) for size, n in zip(buffer.shape, shape, strict=True)]
    return f"{buffer.name}[{', '.join(f'{s}:{s + n}' for s, n in zip(starts, shape, strict=True))}]", buffer
