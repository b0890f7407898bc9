"""From a CVXPY program to arrays, and from those to a conic solver's answer and back."""
