# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "04_gnmds.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** By complementary slackness, an answer that the map contradicts has $\alpha_t = 1$.
# That is most of the reversed ones, and few of the others, so a respondent with many is suspect.
# One answer proves nothing: a close call can fall short honestly, and the map can bend to a false
# answer that no other contradicts.

# %%
margin = d_G(*careless.T[2:]) - d_G(*careless.T[:2]) >= 1 - xi
cp.Problem(primal.objective, [margin, cp.sum(G) == 0]).solve(solver="CLARABEL")
full = margin.dual_value > 0.99
print(f"alpha = 1 for {full[:15].sum()} of 15 reversed answers and {full[15:].sum()} of 285 others")
assert full[:15].mean() > 0.5 > 0.2 > full[15:].mean()
answer = G.value

grade(problem.replace(comparisons=careless), answer)

# %% [markdown]
# **Solution 2.** Complementary slackness, $SG = \lambda G$, puts the columns of $G$ in the span of
# $V$. That span is orthogonal to the vector of ones, which $S$ sends to 0, so $G$ is centred. With
# two such eigenvectors, $W$ has 3 unknowns where $G$ has 105.

# %%
cp.Problem(dual.objective, [S << 20 * unit]).solve(solver="CLARABEL")
values, vectors = np.linalg.eigh(S.value)
V = vectors[:, values > 20 - 1e-3]
assert V.shape[1] == 2

W = cp.Variable((2, 2), PSD=True)
d_near, d_far = (cp.sum(cp.multiply(Z @ W, Z), axis=1) for Z in (near @ V, far @ V))
cp.Problem(cp.Minimize(cp.sum(cp.pos(1 - d_far + d_near)) + 20 * cp.trace(W))).solve("CLARABEL")
answer = V @ W.value @ V.T

grade(problem.replace(lam=20), answer)

# %% [markdown]
# **Solution 3.** The negative log-likelihood of an answer is $\log(1 + e^{-m_t})$, the logistic
# loss with no margin. Its multiplier is its slope, $1 / (1 + e^{m_t})$, which is the probability of
# the opposite answer. That is never zero, so no comparison can be dropped.

# %%
surprise = cp.sum(cp.logistic(d_G(a, b) - d_G(c, d)))
cp.Problem(cp.Minimize(surprise + lam * cp.trace(G)), [cp.sum(G) == 0]).solve(solver="CLARABEL")
answer = G.value

grade(problem.replace(loss="logistic", margin=0), answer)
