"""A sweep whose referee is exact arithmetic. Run it with ``python -m validation.referee``.

Its scores and its feasible points are its own. Its dual bounds come from the library's ``prove``,
which is exact too, and which shares no arithmetic with the certificates that are on trial.
"""
