# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "01_cvxpy.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** The logarithm is concave and increasing, so the rule needs a concave argument, and
# $1 + e^r$ is convex. But the loss has the second derivative $e^r / (1 + e^r)^2$, which is
# positive. Its atom is `cp.logistic`.

# %%
cp.Problem(cp.Minimize(cp.mean(cp.logistic(1 - A @ w)) + lam * cp.sum(w))).solve("CLARABEL")
answer = np.diag(w.value)

grade(general.replace(loss="logistic"), answer)

# %% [markdown]
# **Solution 2.** Both sides of an equality must be affine. The sum is; the norm is not, and a
# circle is not a convex set.

# %%
cp.Problem(cp.Minimize(cp.mean(hinges)), [cp.sum(w) == 1]).solve("CLARABEL")
answer = np.diag(w.value)

grade(general.replace(penalty="unit_trace"), answer)

# %% [markdown]
# **Solution 3.** For differences in the rows of $Z$, the squared distances are the row sums of the
# entrywise product of $ZM$ and $Z$. Every diagonal matrix of weights is still feasible at its old
# cost, so the optimum cannot rise.

# %%
M = cp.Variable((2, 2), PSD=True)
anchor, near, far = X[triplets.T]
d_near, d_far = (cp.sum(cp.multiply(Z @ M, Z), axis=1) for Z in (anchor - near, anchor - far))
cost = cp.mean(cp.pos(1 - d_far + d_near)) + lam * cp.trace(M)
assert cp.Problem(cp.Minimize(cost)).solve("CLARABEL") < program.value
answer = M.value

grade(general.replace(diagonal=False), answer)
