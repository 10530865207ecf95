"""From a TileLang object, `FILE[:KERNEL]` or source text to a kernel."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import io
import linecache
import logging
import os
import sys
import traceback
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tilelang import JITKernel, tvm
from tilelang.autotuner.tuner import AutoTuneImpl
from tilelang.jit import JITImpl

from tilelang_pto import sim
from tilelang_pto.diagnostics import VectorizeError
from tilelang_pto.sim import dialects
from tilelang_pto.sim.tracer.loader import Compiled
from tilelang_pto.sim.tracer.loader import Kernel as PtoJit
from tilelang_pto.tools.errors import UsageError
from tilelang_pto.tools.kernels import Kernel, PtodslKernel, TileLangKernel
from tilelang_pto.tools.neighbours import neighbours_of

_MODULE_NAME = "_tilelang_pto_kernel_file"
_BUILT = (tvm.tirx.PrimFunc, JITKernel)


def load(kernel: Any, inputs: Any = None, grid: int = 1) -> Kernel:
    """`inputs` may name a PTODSL kernel's `const_expr` parameters, and `grid` is for PTODSL too."""
    if isinstance(kernel, str | os.PathLike):
        return _load_source(os.fspath(kernel), inputs if isinstance(inputs, Mapping) else {}, grid)
    args, kwargs = (), {}
    if isinstance(kernel, functools.partial):
        kernel, args, kwargs = kernel.func, kernel.args, kernel.keywords
    if isinstance(kernel, JITImpl) and not args and isinstance(inputs, Mapping | list | tuple):
        # An eager function takes its T.const sizes from the tensors.
        given = inputs if isinstance(inputs, Mapping) else dict(zip(kernel.signature.parameters, inputs, strict=False))
        kwargs = {name: given[name] for name in kernel.func.tensor_args if hasattr(given.get(name), "shape")} | kwargs
    name = getattr(kernel, "__name__", "the kernel")
    return TileLangKernel(_prim_func(kernel, args, kwargs, name, f"Pass functools.partial({name}, {{}})"))


def is_file(kernel: Any) -> bool:
    return isinstance(kernel, os.PathLike) or isinstance(kernel, str) and "\n" not in kernel


def _load_source(spec: str, settings: Mapping[str, Any], grid: int) -> Kernel:
    if is_file(spec):
        path, choice = _split(spec)
    else:  # TileLang's parser and our diagnostics read source lines from linecache, by absolute path.
        path, choice = f"/<text {hashlib.sha256(spec.encode()).hexdigest()[:8]}>", ""
        linecache.cache[path] = (len(spec), None, io.StringIO(spec, None).readlines(), path)
    try:
        text = importlib.util.decode_source(Path(path).read_bytes()) if is_file(spec) else spec
        tree = ast.parse(text, path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except SyntaxError as error:
        raise UsageError(f"{path}{f':{error.lineno}' if error.lineno else ''}: SyntaxError: {error.msg}") from None
    except RecursionError:
        raise UsageError(f"{path}: an expression is too deep for Python's parser; name its parts") from None
    except ValueError as error:
        raise UsageError(f"{path}: not Python source in UTF-8: {error}") from None
    with _running(path) as module:
        if "ptodsl" in _imports(tree) and any(map(_is_pto_jit, ast.walk(tree))):
            return _load_ptodsl(path, tree, text, choice, settings, grid)
        exec(compile(tree, os.path.abspath(path), "exec", dont_inherit=True), vars(module))
        return TileLangKernel(_evaluate(choice or _only(path, _candidates(module)), module, path))


def file_of(spec: str) -> str:
    return _split(spec)[0]


def _split(spec: str) -> tuple[str, str]:
    """Either part may hold a colon, so cut where the left part is a file."""
    cuts = [len(spec), *(index for index, char in enumerate(spec) if char == ":")]
    cut = next((cut for cut in cuts if os.path.exists(spec[:cut])), cuts[-1])
    return spec[:cut], spec[cut + 1 :].strip()


def _imports(tree: ast.AST) -> set[str]:
    modules = [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    return {module.partition(".")[0] for module in modules}


def _is_pto_jit(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "jit" and ast.unparse(node.value) != "tilelang"


def _only(path: str, names: list[str]) -> str:
    if not names:
        raise UsageError(f"{path}: no kernel found: expected a @T.prim_func, a function that makes one, or a @pto.jit")
    if len(names) > 1:
        raise UsageError(f"{path} has several kernels: {', '.join(names)}. Choose one, as in {path}:{names[0]}")
    return names[0]


def _unknown(path: str, name: str, names: list[str]) -> UsageError:
    return UsageError(f"{path} has no kernel named {name}; it has {', '.join(names) or 'none'}")


def _load_ptodsl(path: str, tree: ast.Module, text: str, choice: str, settings: Mapping[str, Any], grid: int) -> Kernel:
    with _as_usage_error():
        source = dialects.load(text, path)
    entries = source.entries()
    if len(entries) < sum(kernel.is_entry for kernel in source.kernels):  # One factory made several, under one name.
        entries = {name: v for name, v in source.scope.items() if isinstance(v, PtoJit) and v.is_entry} or entries
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    factories = [f.name for f in functions if any(_is_pto_jit(node) for stmt in f.body for node in ast.walk(stmt))]
    choice = choice or _only(path, list(entries) or factories)
    if choice in entries:
        entry = entries[choice]
        expression = choice if source.scope.get(choice) is entry else entry.__name__
    else:
        callee, node = _parsed(choice, path)
        if callee.isidentifier() and callee not in source.scope:
            raise _unknown(path, callee, [*entries, *factories])
        with _as_usage_error():
            entry, expression = source.evaluate(choice), choice
            if inspect.isfunction(inspect.unwrap(entry)) and not isinstance(node, ast.Call):
                _require_arguments(inspect.signature(entry), 0, (), f"{path}:{callee}", _hint(path, callee))
                entry = source.evaluate(expression := f"{choice}()")
    if isinstance(entry, Compiled):
        entry, settings = entry.kernel, {**settings, **entry.constants}
    if not (isinstance(entry, PtoJit) and entry.is_entry):
        raise UsageError(f"{path}:{expression} is of type {type(entry).__name__}, not a @pto.jit entry")
    return PtodslKernel(text, source, entry, expression, settings, grid)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    """For plain Python in a PTODSL file, which runs before any kernel is traced."""
    try:
        yield
    except sim.SimError as error:
        raise UsageError(str(error).partition("\n")[0]) from None


@contextlib.contextmanager
def _running(path: str) -> Iterator[types.ModuleType]:
    """Let a file run as `python FILE` would, but keep its prints off our output and its failure to one line."""
    location = os.path.abspath(path)
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = location
    linecache.checkcache(location)
    saved = sys.argv, logging.root.manager.disable
    sys.argv = [path]
    logging.disable()  # TileLang logs the whole source of a kernel that it cannot parse.
    try:
        with contextlib.redirect_stdout(sys.stderr), neighbours_of(module):
            yield module
    except (UsageError, VectorizeError, sim.SimError):
        raise
    except (Exception, SystemExit) as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == location]
        place = f"{path}:{lines[-1]}" if lines else path
        raise UsageError(": ".join([place, type(error).__name__, *str(error).strip().splitlines()[:1]])) from None
    finally:
        sys.argv = saved[0]
        logging.disable(saved[1])


def _candidates(module: types.ModuleType) -> list[str]:
    """The kernels that the file has built, each under its first name; failing those, what can build one."""
    built: dict[int, str] = {}
    for name, value in vars(module).items():
        if isinstance(value, _BUILT):
            built.setdefault(hash(getattr(value, "prim_func", value)), name)
    return list(built.values()) or _factories(module)


def _factories(module: types.ModuleType) -> list[str]:
    def is_factory(value: Any) -> bool:
        if inspect.isfunction(value) and value.__module__ == module.__name__:
            # A script's main() may hold a kernel too, but it goes on to compile and run it.
            return "prim_func" in value.__code__.co_names and "compile" not in value.__code__.co_names
        return isinstance(value, JITImpl | AutoTuneImpl)

    return [name for name, value in vars(module).items() if is_factory(value)]


def _parsed(choice: str, path: str) -> tuple[str, ast.expr]:
    """What `choice` names or calls, and all of it."""
    try:
        node = ast.parse(choice, mode="eval").body
    except SyntaxError:
        raise UsageError(f"{path}: {choice!r} is neither a kernel's name nor a call such as make(128)") from None
    return ast.unparse(node.func if isinstance(node, ast.Call) else node), node


def _hint(path: str, callee: str) -> str:
    return f"Write '{path}:{callee}({{}})'"


def _evaluate(choice: str, module: types.ModuleType, path: str) -> tvm.tirx.PrimFunc:
    """`choice` is a Python expression in the file's names. A factory that it does not call is called with nothing."""
    callee, node = _parsed(choice, path)
    if callee.isidentifier() and callee not in vars(module):
        raise _unknown(path, callee, list(dict.fromkeys(_candidates(module) + _factories(module))))
    value = eval(callee, vars(module))
    args, kwargs = (), {}
    if isinstance(node, ast.Call):
        node.func = ast.parse("lambda *args, **kwargs: (args, kwargs)", mode="eval").body
        args, kwargs = eval(ast.unparse(node), vars(module))
    return _prim_func(value, args, kwargs, f"{path}:{callee}", _hint(path, callee))


def _prim_func(value: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str, hint: str) -> tvm.tirx.PrimFunc:
    """The kernel that `value` is or makes. `hint` tells how to give arguments, with `{}` in their place."""
    value = value.jit_impl if isinstance(value, AutoTuneImpl) else value
    pass_configs = getattr(value, "pass_configs", None)
    if callable(value) and not isinstance(value, _BUILT):
        value = _call_factory(value, args, kwargs, name, hint)
    if isinstance(value, JITKernel):
        value, pass_configs = value.prim_func, value.pass_configs
    if not isinstance(value, tvm.tirx.PrimFunc):
        raise UsageError(f"{name} is of type {type(value).__name__}, not a kernel")
    if pass_configs:
        own = dict(value.attrs.get("tilelang_pass_configs", {}))
        return value.with_attr(
            "tilelang_pass_configs", own | {getattr(k, "value", k): v for k, v in pass_configs.items()}
        )
    return value


def _call_factory(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any], label: str, hint: str) -> Any:
    """A `@tilelang.jit` function is asked only for its TIR, so the target that it names does not matter."""
    jitted = isinstance(factory, JITImpl)
    signature = factory.signature if jitted else inspect.signature(factory)
    tensors = factory.func.tensor_args if jitted else {}
    _require_arguments(signature, len(args), (*kwargs, *tensors), label, hint)
    return (factory.get_tir if jitted else factory)(*args, **kwargs)


def _require_arguments(signature: inspect.Signature, count: int, named: Collection[str], label: str, hint: str) -> None:
    missing = [
        name
        for name, parameter in list(signature.parameters.items())[count:]
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in named
    ]
    if missing:
        raise UsageError(f"{label} needs arguments. " + hint.replace("{}", "=..., ".join(missing) + "=..."))
