"""`python -m tilelang_pto` is the `tilelang-pto` command."""

import sys

from .cli import main

sys.exit(main())
