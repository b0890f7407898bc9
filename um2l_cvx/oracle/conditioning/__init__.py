"""Programs that are equivalent to the stated ones, or relax them, and that solvers handle well."""
