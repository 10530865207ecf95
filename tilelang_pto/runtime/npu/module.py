"""`torch.npu`. There is one device, and it has finished each piece of work by the time that the call returns."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch

from tilelang_pto.runtime.npu import graphs, memory, seeds
from tilelang_pto.runtime.npu.graphs import NPUGraph, graph, graph_pool_handle, is_current_stream_capturing  # noqa: F401
from tilelang_pto.runtime.npu.streams import (  # noqa: F401
    Event,
    Stream,
    current_stream,
    default_stream,
    set_stream,
    stream,
)


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str = "Ascend950PR_simulated"
    cube_core_num: int = 32
    vector_core_num: int = 64
    total_memory: int = 128 << 30
    L2_cache_size: int = 128 << 20


def check_device(device: Any = None) -> None:
    """Refuse what is not this device, in any of the ways to name one."""
    if device is not None and not isinstance(device, int):
        if torch.device(device).type != "npu":
            raise ValueError(f"Expected an npu device, but got: {device}")
        device = torch.device(device).index
    if device is not None and device > 0:
        raise RuntimeError(f"there is no npu:{device}: the virtual NPU is one device, npu:0")


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    check_device(device)
    yield


def device_of(tensor: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def synchronize(device: Any = None) -> None:
    check_device(device)
    graphs.refuse_in_capture("synchronize")


def get_device_properties(device: Any = None) -> DeviceProperties:
    check_device(device)
    return DeviceProperties()


def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> None:
    """An NPU has none."""
    check_device(device)


def get_device_limit(device: Any = None) -> dict[str, int]:
    return {name: getattr(get_device_properties(device), name) for name in ("cube_core_num", "vector_core_num")}


def get_stream_limit(stream: Stream) -> dict[str, int]:
    return get_device_limit()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return False


def _no_effect(*args: Any, **kwargs: Any) -> None:
    pass


set_device = check_device
StreamContext = stream
is_autocast_enabled = functools.partial(torch.is_autocast_enabled, "npu")
get_autocast_dtype = functools.partial(torch.get_autocast_dtype, "npu")
is_initialized = is_bf16_supported = is_available
amp: Any = types.SimpleNamespace(
    autocast=functools.partial(torch.autocast, "npu"), GradScaler=functools.partial(torch.GradScaler, "npu")
)
# What tunes a device's driver and libraries.
init = empty_cache = set_compile_mode = set_option = set_op_timeout_ms = set_per_process_memory_fraction = _no_effect
_lazy_init = ipc_collect = reset_accumulated_memory_stats = set_sync_debug_mode = _no_effect
mstx = types.SimpleNamespace(mark=_no_effect, range_start=lambda *args, **kwargs: 0, range_end=_no_effect)
matmul = types.SimpleNamespace(allow_hf32=False)
conv = types.SimpleNamespace(allow_hf32=False)
config = types.SimpleNamespace(allow_internal_format=False)

default_generators = (seeds.default,)
initial_seed = seeds.default.initial_seed
manual_seed = manual_seed_all = seeds.default.manual_seed
seed = seed_all = seeds.default.seed


def get_rng_state(device: Any = None) -> torch.Tensor:
    check_device(device)
    return seeds.default.get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    check_device(device)
    seeds.default.set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    set_rng_state(new_states[0])


def memory_allocated(device: Any = None) -> int:
    check_device(device)
    return memory.usage.now


def max_memory_allocated(device: Any = None) -> int:
    check_device(device)
    return memory.usage.peak


def reset_peak_memory_stats(device: Any = None) -> None:
    memory.usage.peak = memory_allocated(device)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return DeviceProperties.total_memory - memory_allocated(device), DeviceProperties.total_memory


def memory_stats(device: Any = None) -> dict[str, int]:
    figures = {"current": memory_allocated(device), "peak": max_memory_allocated(device)}
    return {
        f"{kind}_bytes.all.{when}": n for kind in ("allocated", "active", "reserved") for when, n in figures.items()
    }


# Nothing is cached, so all that is reserved is allocated.
memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated
reset_max_memory_allocated = reset_peak_memory_stats
