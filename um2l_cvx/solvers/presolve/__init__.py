"""Frames, free directions and reductions. They steer solvers, and no bound rests on them."""
