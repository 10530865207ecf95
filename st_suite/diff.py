"""Compares a case's compiled code with its twin, through `tilelang-pto diff`."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from st_suite import twin
from st_suite.case import Case
from st_suite.run import compile_case
from tilelang_pto import cli, sim


def show(case: Case, lanes: int) -> int:
    """Print the diff on the case's first input set, and give the command's exit status."""
    func, sample = case.simd(lanes), case.samples()[0]
    text, twin_text = compile_case(case, func).get_kernel_source(), twin.source(case.kernel, case.twin or {})
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.py"), Path(folder, "twin.py")
        ours.write_text(text, encoding="utf-8")
        theirs.write_text(twin_text, encoding="utf-8")
        command = ["diff", str(ours), str(theirs), "--grid", str(case.cores)]
        command += ["--rtol", str(2 * case.rtol), "--atol", str(2 * case.atol)]  # Each side may err by the tolerance.
        named = twin.named_arguments(func, (*sample.inputs, *sample.blank_outputs()))
        for name in sim.trace(text).params | sim.trace(twin_text).params:
            value = named[name]
            if isinstance(value, np.ndarray):
                np.save(Path(folder, name), value)
                command += ["--in", f"{name}={Path(folder, name)}.npy"]
            else:
                command += ["--set", f"{name}={value}"]
        return cli.main(command)
