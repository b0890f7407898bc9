"""A metric for each person against one map for all, on judgements of 36 faces."""

import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um
from validation._common import markdown_table, read_rows
from validation.paper._shared import parse, save


def picture(model: um.IndividualMaps, scores: np.ndarray) -> plt.Figure:
    """The two subjects whose metrics differ most on the first two axes, and everybody's gain."""
    figure, axes = plt.subplots(1, 4, figsize=(12, 3.5), layout="constrained")
    reach = np.abs(model.embedding_).max() * np.array([-1.5, 1.5])
    order = np.argsort(model.metrics_[:, 0, 0] / model.metrics_[:, 1, 1])
    for plot, subject in zip(axes, (None, *model.subjects_[order[[0, -1]]]), strict=False):
        plot.scatter(*model.transform(subject=subject)[:, :2].T, c=model.embedding_[:, 0], s=18)
        title = "The common map" if subject is None else f"As subject {subject} sees it"
        plot.set(title=title, xlim=reach, ylim=reach, aspect=1, xticks=[], yticks=[])
    axes[3].plot([0.6, 0.85], [0.6, 0.85], color="0.7", zorder=0)
    axes[3].scatter(*scores.T, s=18)
    axes[3].set(title="Test answers that hold", xlabel="common map", ylabel="own metric", aspect=1)
    return figure


def main() -> None:
    args = parse(__doc__)
    cells = read_rows(args.data, "faces_triplets")[1]
    triplets, who, test = cells[:, :3].astype(int), cells[:, 3].astype(int), cells[:, 4] == "test"
    rows = []
    for dimensions in (2,) if args.quick else (2, "auto"):
        model = um.IndividualMaps(dimensions).fit(triplets[~test], subjects=who[~test])
        shares = model.score(triplets[test]), model.score(triplets[test], subjects=who[test])
        chosen = model.embedding_.shape[1], model.best_params_["shrinkage"]
        rows.append([dimensions, *chosen, *(f"{s:.3f}" for s in shares), model.solution_.status])
    header = "`n_components`", "Dimensions", "Shrinkage", "Common map", "Own metrics", "Status"
    print(markdown_table(header, rows))
    own = [test & (who == subject) for subject in model.subjects_]
    scores = [[model.score(triplets[k], subjects=s) for s in (None, who[k])] for k in own]
    print(f"{sum(b > a for a, b in scores)} of {len(scores)} subjects gain.")
    save(picture(model, np.array(scores)), "individual_maps", args)


if __name__ == "__main__":
    main()
