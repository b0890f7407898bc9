"""Speed against the conic solvers and the peers, and scale. See README.md."""
