"""Bounds on any conic program, from its arrays alone.

Each bound is the objective at a point that is proved feasible: for the program, or for its dual.
The equalities are shown to have a solution in a small ball around the point, and the whole ball to
lie in the cones. This is the method of Jansson's VSDP.
"""
