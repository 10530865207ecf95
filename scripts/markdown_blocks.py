"""Prints the first Python example of a Markdown page. The tests import `python_blocks`."""

import re
import sys
import textwrap
from pathlib import Path

_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def python_blocks(page: Path) -> list[str]:
    return [textwrap.dedent(found[2]) for found in _BLOCK.finditer(page.read_text(encoding="utf-8"))]


if __name__ == "__main__":
    print(python_blocks(Path(sys.argv[1]))[0], end="")
