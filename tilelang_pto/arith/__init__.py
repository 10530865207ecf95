"""Integer arithmetic: linear forms, intervals, terms, formulas, a solver and a point lister. It knows no IR."""
