"""The hooks that apply `output.chosen` at each way into TileLang's compiler."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tilelang import tvm
from tilelang.backend.module import BackendContext, create_backend_context
from tilelang.backend.target import determine_target
from tilelang.jit import _merge_func_compile_args

from tilelang_pto import config
from tilelang_pto.diagnostics import VectorizeError, log_once
from tilelang_pto.isa import machine
from tilelang_pto.plugin import ascendc, output, parameters, state, virtual, virtual_caches
from tilelang_pto.runtime import capacity, printer


def _functions(func_or_mod: Any) -> list[Any]:
    found = func_or_mod.functions.values() if isinstance(func_or_mod, tvm.IRModule) else [func_or_mod]
    return [func for func in found if isinstance(func, tvm.tirx.PrimFunc)]


def _choice(func: Any, target: Any, backend: str | None, pass_configs: Any, flags: Any) -> output.Choice:
    target = determine_target(output.or_default(target), return_object=True)
    return output.chosen(
        target, _functions(func), output.backend_name(backend), output.compile_flags(pass_configs, flags)
    )


def _compiled(choice: output.Choice, func: Any, compile_it: Callable[[Any], Any], text: Callable[[Any], str]) -> Any:
    if not (choice.why and choice.is_stock):
        return compile_it(func)
    funcs = _functions(func)
    with ascendc.explaining_failure(choice, funcs):
        result = compile_it(parameters.kept_apart(func))
    ascendc.warn_of_lost_stores(funcs)
    if output.scalar_regions(funcs):
        ascendc.warn_of_scalar_regions(choice, funcs, text(result))
    return result


def _names_ascend(target: Any) -> bool:
    target = output.or_default(target)
    if isinstance(target, str) and target.strip() != "ascend":
        target = tvm.target.Target.current(allow_none=True) if target == "auto" else None
    return target is not None and output.UNDECIDED in determine_target(target, return_object=True).keys


def cached(stock: Any, func: Any = None, *args: Any, target: Any = None, **settings: Any) -> Any:
    """`tilelang.compile`, and through it `@tilelang.jit`, the threads of `par_compile` and the autotuner."""
    target, settings["execution_backend"] = virtual.redirected(
        _functions(func), target, settings.get("execution_backend")
    )
    backend, flags = settings.get("execution_backend"), (settings.get("pass_configs"), settings.get("compile_flags"))

    def compiled(choice: output.Choice) -> Any:
        compile_it = lambda func: stock(func, *args, target=choice.target, **settings)  # noqa: E731
        return _compiled(choice, func, compile_it, lambda kernel: kernel.get_kernel_source())

    if _names_ascend(target):
        choice = _choice(func, target, backend, *flags)
        try:
            kernel = compiled(choice)
        except VectorizeError as error:
            kernel = ascendc.instead_of_refusal(error, choice, output.backend_name(backend), compiled)
    else:
        kernel = stock(func, *args, target=target, **settings)
    _warn_of_unused_flags(kernel, output.compile_flags(*flags))
    return kernel


def in_processes(stock: Any, *, funcs: list[Any], target: Any, **settings: Any) -> list[Any]:
    """`par_compile(executor="process")` takes one target for a batch, so give it a batch for each output."""
    target, settings["execution_backend"] = virtual.redirected(
        [func for given in funcs for func in _functions(given)], target, settings["execution_backend"]
    )
    if not _names_ascend(target):
        return list(stock(funcs=funcs, target=target, **settings))
    batches: dict[str, dict[int, output.Choice]] = {}
    for index, func in enumerate(funcs):
        flags = settings["pass_configs"], settings["compile_flags"]
        if isinstance(func, tvm.tirx.PrimFunc):
            flags = _merge_func_compile_args(func, None, *flags)[1:]
        choice = _choice(func, target, settings["execution_backend"], *flags)
        batches.setdefault(str(choice.target), {})[index] = choice
    kernels: list[Any] = [None] * len(funcs)
    for batch in batches.values():
        first, members = next(iter(batch.values())), [parameters.kept_apart(funcs[index]) for index in batch]
        for index, kernel in zip(batch, stock(funcs=members, target=first.target, **settings), strict=True):
            kernels[index] = kernel
    for kernel in filter(None, kernels):
        _warn_of_unused_flags(kernel, output.compile_flags(kernel.pass_configs, kernel.compile_flags))
    return kernels


def make_kernel(stock: Any, *args: Any, **kwargs: Any) -> None:
    """`JITKernel(...)` called directly, or for a winner in the autotuner's disk cache."""
    call = inspect.signature(stock).bind(*args, **kwargs)
    call.apply_defaults()
    given, context = call.arguments, call.arguments["backend_context"]
    target = context.target if context else given["target"]
    backend = context.execution_backend.name if context else given["execution_backend"]
    if not (context or given["from_database"]):
        target, backend = virtual.redirected(_functions(given["func"]), target, backend)
        given.update(target=target, execution_backend=backend)
    if not _names_ascend(target):
        return stock(**given)
    choice = _choice(given["func"], target, backend, given["pass_configs"], given["compile_flags"])
    given.update(target=choice.target, backend_context=None, execution_backend=backend)
    text = lambda _: "" if given["from_database"] else given["self"].get_kernel_source()  # noqa: E731
    _compiled(choice, given["func"], lambda func: stock(**{**given, "func": func}), text)


def lower(stock: Any, func: Any, context: BackendContext, **settings: Any) -> Any:
    """`tilelang.lower`, and the last step of every other way."""
    flags = output.compile_flags(tvm.transform.PassContext.current().config)
    builds = bool(settings.get("enable_device_compile"))
    if output.UNDECIDED in context.target.keys:
        # Text alone needs no toolchain, and is never for the simulator.
        choice = output.chosen(context.target, _functions(func), "tvm_ffi" if builds else "text", flags)
        context = create_backend_context(choice.target, context.target_host, context.execution_backend.name)
        with context.target:
            again = lambda func: lower(stock, func, context, **settings)  # noqa: E731
            return _compiled(choice, func, again, lambda artifact: artifact.kernel_source)
    if state.enabled() and context.name == "ascend" and output.SIMD_CODE in context.target.keys:
        with capacity.released_by(flags):
            return stock(parameters.kept_apart(func), context, **settings)
    if not (state.enabled() and context.name == "pto"):
        return stock(parameters.as_stock_traced(func), context, **settings)
    builds |= context.execution_backend.name == "pto"
    if builds and flags:
        _say_unused(flags, simulated=False)
    with capacity.released_by([] if builds else flags):
        artifact = stock(parameters.kept_apart(func), context, **settings)
    artifact.kernel_source = printer.as_we_print(artifact.device_mod, artifact.kernel_source)
    return artifact


def for_execution_backend(target: tvm.target.Target, backend: str | None) -> tvm.target.Target | None:
    """The autotuner resolves its backend before it has a kernel, and the PTO backend has no "cython"."""
    if output.UNDECIDED in target.keys and str(backend).lower() == "cython" and config.current().output != "ptodsl":
        return output.undecided(target, only_ascendc=True)
    return None


def _warn_of_unused_flags(kernel: Any, flags: list[str]) -> None:
    if flags and state.enabled() and "pto" in kernel.target.keys:
        _say_unused(flags, simulated=kernel.execution_backend == "sim")


def _say_unused(flags: list[str], *, simulated: bool) -> None:
    if simulated:
        flags = [flag for flag in flags if flag not in machine.RESERVED_UB_BYTES]
    advice = "" if simulated else '; give ptoas its flags in PTO_FLAGS, or build AscendC with options(output="ascendc")'
    if flags:
        where = "the simulator" if simulated else "TileLang's PTO build"
        log_once(f"{where} ignores the compile_flags {' '.join(flags)}{advice}")


def tuning_key(stock: Any, autotuner: Any, parameters: Any, extra_parameters: dict[str, Any]) -> str | None:
    if virtual_caches.tunes_on_the_model(autotuner):  # A device must never get the simulator's winner.
        extra_parameters = {**extra_parameters, "modelled": state.fingerprint()}
    if state.enabled() and {"pto", output.UNDECIDED} & set(getattr(autotuner.compile_args.target, "keys", ())):
        extra_parameters = {**extra_parameters, "tilelang_pto": f"{state.fingerprint()} {output.has_ptoas()}"}
    return stock(autotuner, parameters, extra_parameters)
