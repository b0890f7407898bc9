"""Section 4.3: the words that each of six metrics stresses in the AAAI 2014 abstracts."""

import argparse
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import um2l_cvx as um
from um2l_cvx import discovery
from validation._common import markdown_table, read_rows
from validation.paper._shared import parse, run_jobs, save, statuses

GROUPS = ("Novel Machine Learning", "Game Theory", "Heuristic Search")
K, LAM, ROUNDS = 6, 1e-4, 10


def job(args: argparse.Namespace, kappa: str, seed: int) -> dict[str, Any]:
    header, cells = read_rows(args.data, "aaai14_abstracts")
    column = dict(zip(header, cells.T, strict=True))
    inside = np.array([[group in listed for group in GROUPS] for listed in column["groups"]])
    kept = inside.sum(axis=1) == 1
    tfidf = TfidfVectorizer(stop_words="english", min_df=4, token_pattern=r"[a-z]{3,}")
    X = tfidf.fit_transform((column["title"] + " " + column["abstract"])[kept])
    triplets = um.make_triplets(X, inside[kept].argmax(axis=1))
    problem = um.UM2LProblem(X, triplets, n_metrics=K, kappa=kappa, penalty="identity", lam=LAM)
    found = um.solve(problem, tol=1e-3, max_iter=1 if args.quick else ROUNDS, random_state=seed)
    return {
        "papers": inside[kept].sum(axis=0),
        "words": tfidf.get_feature_names_out(),
        "weights": discovery.feature_weights(found),
        "shares": [np.bincount(side, minlength=K) / len(side) for side in problem.assign(found.x)],
        "status": found.status,
    }


def report(kappa: str, result: dict[str, Any], args: argparse.Namespace) -> None:
    words, gain = np.array(result["words"]), np.array(result["weights"]) - 1
    papers = dict(zip(GROUPS, result["papers"], strict=True))
    print(f"\n{kappa.upper()}, on {len(words)} words of these papers: {papers}\n")
    order = np.argsort(-gain, axis=1)
    rows = []
    for k, (near, far) in enumerate(zip(*result["shares"], strict=True)):
        top = [i for i in order[k, :7] if gain[k, i] > 1e-3 * gain.max()]
        rows.append(
            [k, f"{near:.0%}", f"{far:.0%}", f"{gain[k].max():+.3f}", ", ".join(words[top])]
        )
    print(markdown_table(["metric", "near pairs", "far pairs", "largest gain", "words"], rows))
    print(statuses([result]))
    save(discovery.plot_word_clouds(gain, words), f"words_{kappa}", args)


def main() -> None:
    args = parse(__doc__)
    results = run_jobs("word_clouds", job, [("ovs", 0), ("ads", 0)], args)
    for (kappa, _), result in results.items():
        report(kappa, result, args)


if __name__ == "__main__":
    main()
