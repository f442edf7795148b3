"""The cell rules, each beside its adjoint: `scalar`, `tensor` (Theorem 3), `levels` and `jumps`.

A rule of order p expands the solution on a cell in powers s^k t^n with k, n <= p. A sweep then
gives exactly <P(x), P(y)>, where P multiplies the steps' exponentials, each cut after p terms.
So a Gram matrix is positive semidefinite at every order, and a zero step changes nothing.
"""
