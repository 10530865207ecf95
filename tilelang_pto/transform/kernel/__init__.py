"""The work on a kernel's TIR around its regions."""
