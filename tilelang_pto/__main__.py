"""`python -m tilelang_pto` is the `tilelang-pto` command."""

import sys

from tilelang_pto.cli import main

sys.exit(main())
