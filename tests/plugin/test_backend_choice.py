"""`execution_backend="auto"`, against a stand-in toolchain."""

import logging

import pytest
import tilelang
from tilelang.contrib import bisheng, pto_toolchain

import tilelang_pto
from tests.cases import CASES
from tests.plugin import kernels, toolchain
from tilelang_pto.diagnostics import log_once
from tilelang_pto.runtime import assembler


class Assembled(Exception):
    """Ends TileLang's build where it would need the real tools."""


@pytest.fixture
def assembled(tmp_path, monkeypatch):
    """Makes this look like a machine with ptoas and an NPU. Lists the texts that reach the toolchain."""
    texts = []

    def assemble(text, *args, **kwargs):
        texts.append(text)
        raise Assembled("reached the toolchain")

    toolchain.install_ptoas(tmp_path, monkeypatch)
    toolchain.install_npu(monkeypatch)
    monkeypatch.setattr(bisheng, "get_bisheng_version", lambda: "stand-in")
    monkeypatch.setattr(pto_toolchain, "compile_ptodsl_to_aibin", assemble)
    return texts


def test_with_ptoas_and_an_npu_our_text_goes_down_tilelangs_build_path(assembled):
    with pytest.raises(RuntimeError, match="reached the toolchain"):
        tilelang.compile(kernels.unfenced(), target="ascend")
    assert assembled == [tilelang_pto.emit(kernels.unfenced())]
    assert "mem_bar" in assembled[0]


def test_the_simulator_can_be_asked_for_on_such_a_machine(assembled):
    assert tilelang.compile(kernels.unfenced(), target="ascend", execution_backend="sim").execution_backend == "sim"
    assert not assembled


def test_a_device_kernel_never_shares_a_cache_key_with_stock_or_other_options(assembled):
    def stamp():
        return tilelang.backend.module.create_backend_context("pto").toolchain_stamp()

    ours = stamp()
    with tilelang_pto.options(contract=False):
        assert stamp() != ours
    with tilelang_pto.disabled():
        assert stamp() == pto_toolchain.toolchain_stamp() != ours


def test_without_an_npu_the_simulator_runs_and_says_so_once(assembled, monkeypatch, caplog):
    toolchain.install_npu(monkeypatch, available=False)
    log_once.cache_clear()
    with caplog.at_level(logging.INFO, "tilelang_pto"):
        for factor in (2.0, 3.0):
            assert tilelang.compile(kernels.unfenced(factor), target="ascend").execution_backend == "sim"
    (message,) = (record.message for record in caplog.records if record.name == "tilelang_pto")
    assert "no NPU" in message and "simulator" in message


def test_stock_tilelang_has_no_simulator():
    with tilelang_pto.disabled(), pytest.raises(ValueError, match="Invalid execution backend 'sim'"):
        tilelang.compile(kernels.unfenced(), target="pto", execution_backend="sim")


@pytest.mark.assembler
@pytest.mark.parametrize("name", sorted(CASES))
def test_the_real_assembler_lowers_our_output(name):
    assert assembler.complaint(tilelang_pto.emit(CASES[name]()["func"])) == ""
