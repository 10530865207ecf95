"""Runs PTODSL text against the stand-in modules, and traces one of its kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.mir.program import Program
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.tracer import lowered
from tilelang_pto.sim.tracer.builder import ACTIVE, TraceBuilder, TraceError, by_name, require
from tilelang_pto.sim.tracer.control import const_expr
from tilelang_pto.sim.tracer.rewrite import RUNTIME, rewritten
from tilelang_pto.sim.tracer.values import Traced, dtype_name

_FILENAME = "<ptodsl text>"
_SOURCE = "_ptodsl_source_"


def with_device_control_flow(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` after `ast_rewrite`."""
    source = function.__globals__.get(_SOURCE)
    return rewritten(function, source.text) if source else function


class Kernel:
    """A function under `@pto.jit`."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any], scope: Mapping[str, Any]) -> None:
        self._function, self._options = function, options
        self._source: Source = function.__globals__[_SOURCE]
        self.name: str = options.get("name") or function.__name__
        self.__name__ = function.__name__
        self.line = function.__code__.co_firstlineno
        self.is_entry: bool = options.get("entry", True)
        self._signature = inspect.signature(function, locals=scope, eval_str=True)
        #: The compile-time parameters.
        self.constants = [name for name, p in self._signature.parameters.items() if p.annotation is const_expr]
        self._source.kernels.append(self)

    @functools.cached_property
    def _body(self) -> Callable[..., Any]:
        frontend = self._options.get("frontend_options") or {}
        rewrite = self._options.get("ast_rewrite", frontend.get("ast_rewrite"))
        return self._function if rewrite is False else with_device_control_flow(self._function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        require(not self.is_entry, f"{self.name} is an entry: it is launched, not called")
        return self._body(*args, **kwargs)

    def compile(self, **constants: Any) -> Compiled:
        options, program = self._options, Program(self.name, self._source.path, self._source.lines)
        require(options.get("target", "a5") == "a5", 'only target="a5" is simulated')
        require(options.get("source") is None, "a kernel whose body is a PTO IR file is not simulated")
        builder, program.explicit = TraceBuilder(program, self._source.filename), options.get("mode") == "explicit"
        builder.core = options.get("kernel_kind") or builder.core
        require(builder.core in ("vector", "cube"), f'kernel_kind is "vector" or "cube", not {builder.core!r}')
        program.cores = (builder.core,)
        insert_sync = options.get("insert_sync")
        program.auto_sync = not program.explicit if insert_sync is None else bool(insert_sync)
        arguments = {}
        for name, parameter in self._signature.parameters.items():
            require(
                (parameter.kind is parameter.KEYWORD_ONLY) == (name in self.constants),
                f"parameter {name}: the pto.const_expr parameters, and no others, are keyword-only",
            )
            if name in self.constants:
                arguments[name] = constants.get(name, parameter.default)
                require(arguments[name] is not parameter.empty, f"the compile-time parameter {name} needs a value")
                if parameter.default is parameter.empty:
                    program.notes.append(f"PTODSL of 2026-08 needs a default for the compile-time parameter {name}")
                continue
            t = parameter.annotation
            require(t is not parameter.empty, f"parameter {name} needs a type, such as pto.ptr(pto.f32, 'gm')")
            t = t if isinstance(t, isa.PtrType) else isa.ScalarType(dtype_name(t))
            require(getattr(t, "space", "gm") == "gm", f"parameter {name} of an entry must point into gm")
            program.params[name] = builder.value(t)
            arguments[name] = Traced(program.params[name])
        token = ACTIVE.set(builder)
        try:
            require(self._body(**arguments) is None, "an entry returns nothing")
        finally:
            ACTIVE.reset(token)
        for check in self._source.checks:
            check(program)
        return Compiled(program, self, constants)

    def mlir_text(self) -> str:
        return self.compile().mlir_text()


class Compiled:
    def __init__(self, program: Program, kernel: Kernel, constants: Mapping[str, Any]) -> None:
        self.program, self.kernel, self.constants = program, kernel, constants

    def mlir_text(self) -> str:
        """The simulator's own listing; it builds no MLIR."""
        return str(self.program)

    def __getitem__(self, launch: Any) -> None:
        raise TraceError('a launch needs a device; put host code under `if __name__ == "__main__":`')


_JIT_OPTIONS = frozenset(
    "name target kernel_kind backend entry mode insert_sync ast_rewrite frontend_options source ptoas_flags".split()
)


def jit(function: Any = None, **options: Any) -> Any:
    for option in options:
        require(option in _JIT_OPTIONS, f"pto.jit has no option {option}")
    scope = dict(inspect.currentframe().f_back.f_locals)  # type: ignore[union-attr]
    decorate = functools.partial(Kernel, options=options, scope=scope)
    return decorate if function is None else decorate(function)


def func(function: Any = None, *, ast_rewrite: bool = True, **options: Any) -> Any:
    """A helper with device control flow. Its calls are traced in line."""
    decorate = with_device_control_flow if ast_rewrite else lambda plain: plain
    return decorate if function is None else decorate(function)


PTO = {**by_name(jit, func), "tileop": func, "merge_jit_modules": lambda *kernels: kernels}


class Source:
    """One PTODSL text, run as a module with these `builtins`. Each traced program goes through `checks`.

    What the functions of an `imported` text do counts for the line that calls them.
    """

    def __init__(
        self,
        text: str,
        path: str,
        builtins: dict[str, Any],
        checks: Sequence[Callable[[Program], None]],
        imported: bool = False,
    ) -> None:
        self.checks, self.filename = checks, path if imported else _FILENAME
        self.text, self.path = text.removeprefix("\ufeff"), path
        self.lines = self.text.replace("\r\n", "\n").split("\n")
        self.kernels: list[Kernel] = []
        self._programs: dict[tuple[Kernel, str], Program] = {}
        self._lock = threading.Lock()
        self.scope: dict[str, Any] = {
            "__name__": __name__,
            "__file__": path,
            "__builtins__": builtins,
            RUNTIME: lowered,
            _SOURCE: self,
        }
        with self._locating_errors():
            exec(compile(self.text, self.filename, "exec", dont_inherit=True), self.scope)

    @contextlib.contextmanager
    def _locating_errors(self, line: int = 1) -> Iterator[None]:
        try:
            yield
        except SimError:
            raise
        except (Exception, SystemExit) as error:
            own = isinstance(error, TraceError | isa.IsaError)
            message = str(error) if own else f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            for frame, number in traceback.walk_tb(error.__traceback__):
                line = number if frame.f_code.co_filename == self.filename else line
            if isinstance(error, SyntaxError):
                line = error.lineno or line
            raise SimError.at(Program("", self.path, self.lines), line, message) from (None if own else error)

    def entries(self) -> dict[str, Kernel]:
        return {kernel.name: kernel for kernel in self.kernels if kernel.is_entry}

    def entry(self, name: str | None) -> Kernel:
        entries = self.entries()
        found = [kernel for kernel in entries.values() if name in (None, kernel.name, kernel.__name__)]
        if len(found) == 1:
            return found[0]
        if not entries:
            raise SimError(f"{self.path} defines no @pto.jit kernel")
        wanted = "has several kernels" if name is None else f"has no kernel named {name}"
        raise SimError(f"{self.path} {wanted}; choose one of {', '.join(entries)}")

    def evaluate(self, expression: str) -> Any:
        """The value of an expression in the text's names. A kernel that it builds does not become an entry."""
        with self._lock, self._locating_errors():
            known = len(self.kernels)
            try:
                return eval(expression, self.scope)
            finally:
                del self.kernels[known:]

    def trace(self, kernel: Kernel, constants: Mapping[str, Any]) -> Program:
        key = (kernel, repr(sorted(constants.items())))
        with self._lock:
            if key not in self._programs:
                with self._locating_errors(kernel.line):
                    self._programs[key] = kernel.compile(**constants).program
            return self._programs[key]
