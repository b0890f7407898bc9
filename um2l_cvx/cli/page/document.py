"""The page as a whole."""

from importlib.metadata import version
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import tostring

from um2l_cvx.cli._sample import Dataset
from um2l_cvx.cli._task import Task
from um2l_cvx.cli.evaluation.run import Evaluation
from um2l_cvx.cli.page import evidence, learned
from um2l_cvx.cli.page.charts import shortened, tag
from um2l_cvx.files.disk import replacing

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ccc }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.4rem .15rem 0 }
th { border-bottom: 1px solid #ccc }
figure { margin: 0; break-inside: avoid }
figcaption { font-weight: 600; font-size: .92rem }
svg { width: 100%; height: auto; font-size: 12px; fill: #444 }
.grid { display: grid; gap: 1.5rem;
  grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)) }
.single { max-width: 38rem }
.view { border: 1px solid #ddd; box-sizing: border-box }
.legend span { display: inline-block; margin-right: 1.1rem }
.legend i { display: inline-block; width: .75em; height: .75em; border-radius: 50%;
  margin-right: .35em }
.bars { width: 100%; table-layout: fixed }
.bars td { vertical-align: middle; padding-right: .6rem }
.bars td:last-child { width: 3.4rem; text-align: right }
.bar { height: .8em; background: #332288; print-color-adjust: exact }
.quiet { color: #666; font-size: .92rem }
"""


def write_page(
    path: Path, data: Path, task: Task, model: Any, found: Evaluation | None, *, named: bool
) -> None:
    """``model`` is fitted on all the data. Unless ``named``, no row or object is named."""
    sections = {
        "Held-out scores": evidence.held_out(found),
        "Certificate of the fit on all the data": evidence.certificate(model),
        "Convergence": evidence.convergence(model),
    }
    sample, title = task.sample, f"{task.name} on {data.name}"
    if isinstance(sample, Dataset):
        sizes = [f"{len(sample.X):,} rows", f"{sample.X.shape[1]:,} features"]
        sections["In two dimensions"] = learned.views(model, sample, named)
        sections["The features that matter"] = learned.features(model, sample)
        sections["The most suspect rows"] = learned.suspects(model, sample, named)
    else:
        sizes = [f"{len(sample.X):,} comparisons"]
        sections["In two dimensions"] = learned.objects(model, sample, named)
    sizes += [f"{len(each.X):,} in --{role}" for role, each in sample.listed.items()]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    body = tag(
        "body",
        tag("h1", title),
        tag("p", f"{', '.join(sizes)}. {shortened(repr(model), 400)}", class_="quiet"),
        *(tag("section", tag("h2", name), *parts) for name, parts in sections.items() if parts),
        tag("p", f"Written by um2l-cvx {version('um2l-cvx')}.", class_="quiet"),
    )
    text = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    with replacing(path) as file:
        file.write(f"<!DOCTYPE html>\n{text}\n".encode(errors="replace"))
