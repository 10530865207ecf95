"""The region IR: pure, shared expressions under structured memory and control statements.

One IR serves before and after vectorization. `Expr.lanes` says where a value lives, and an operand with fewer
lanes than its user is broadcast, so vectorizing an expression is just substituting its variables.
"""
