"""Integer terms, formulas over them, and a solver. Nothing here knows TIR or the region IR."""
