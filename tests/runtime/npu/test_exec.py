"""`tilelang-pto exec` as a process. What a program finds under it is tested in `inside.py`, in one process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
EXEC = ["-m", "tilelang_pto", "exec"]
NOTICE = "tilelang-pto: the NPU is virtual, and kernels run in the simulator\n"


def python(*arguments, cwd, path=()):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


def test_a_program_starts_and_ends_as_under_python(tmp_path):
    (tmp_path / "show.py").write_text("import sys\nprint(sys.argv, sys.path[0], __name__, __file__)\nsys.exit(7)")
    for program in (["show.py"], ["-m", "show"]):
        plain, ours = (python(*start, *program, "--help", "--", "a b", cwd=tmp_path) for start in ([], EXEC))
        assert (ours.returncode, ours.stdout, ours.stderr) == (7, plain.stdout, NOTICE)
    assert python(*EXEC, "-c", "import os; os.kill(os.getpid(), 15)", cwd=tmp_path).returncode == -signal.SIGTERM


def test_a_child_finds_the_driver_and_the_users_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 5")
    (tmp_path / "child.py").write_text("""
import glob, importlib.metadata, os, pathlib, sitecustomize, subprocess, sys
assert sitecustomize.MINE == 5 and "torch" not in sys.modules
assert os.path.exists("/dev/davinci_manager") and pathlib.Path("/dev/davinci0").is_char_device()
assert glob.glob("/dev/davinci[0-9]*") == ["/dev/davinci0"] and not os.path.exists("/dev/davinci1")
assert list(pathlib.Path("/dev").glob("davinci[0-9]")) == [pathlib.Path("/dev/davinci0")]
assert {"null", "davinci_manager"} <= {entry.name for entry in os.scandir("/dev") if not entry.is_dir()}
assert subprocess.check_output(["npu-smi", "info", "-l"], text=True).count("NPU ID") == 1
assert importlib.metadata.version("torch-npu").endswith("+virtual")
""")
    parent = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'child.py']))"
    result = python(*EXEC, "-c", parent, cwd=tmp_path, path=[tmp_path])
    assert (result.returncode, result.stderr) == (0, NOTICE)


def test_with_no_program_it_says_how(tmp_path):
    result = python(*EXEC, cwd=tmp_path)
    assert result.returncode == 2 and "exec -m MODULE" in result.stderr


def test_what_a_program_finds():
    result = python(*EXEC, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/runtime/npu/inside.py", cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
