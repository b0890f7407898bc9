"""Sphinx's settings. The site's sources are the repository's own Markdown pages.

Those must also read well as they are, so they hold no directives. The tables of contents and the
API reference are made here, from the README's table of pages and from each module's ``__all__``.
"""

import importlib
import inspect
import re
import shutil
from pathlib import Path

from sklearn.base import BaseEstimator

import um2l_cvx as um

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = ROOT / "docs" / "reference"  # written by each build

project = html_title = "um2l_cvx"
release = um.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/**", "examples/**", "formulations/**", "validation/**"]
exclude_patterns = [".*", "**/.*", "build"]  # environments and caches hold Markdown too
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
extensions += ["sphinx-mathjax-offline"]  # so that reading needs no network either

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes_action = "D"  # dashes only: a prime is a transpose, not an apostrophe
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autosummary_generate = False
add_module_names = False
napoleon_numpy_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # which lets names share a line
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False

#: The pages of the main module's reference. A name goes on the first whose class it extends.
KINDS = {"Problems": um.Problem, "Estimators": BaseEstimator, "Errors and warnings": Exception}
FUNCTIONS, OTHERS = "Functions", "Results and terms"
MODULES = "testing", "discovery", "compat", "extending", "oracle"

#: What a model adds to ``Problem`` for its callers. Its other members serve the solvers.
FOR_CALLERS = {"from_labels", "n_triplets", "assign", "fix", "best_threshold", "embedding"}
FOR_CALLERS |= {"metric", "svm", "kernel", "weights"}

#: The pages that the sidebar shows under another.
CHILDREN = {
    "docs/api": ["reference/*"],
    "docs/command-line": ["../examples/README"],
    "formulations/README": ["0*"],
    "formulations/gallery/README": ["*"],
    "validation/README": ["speed/*", "paper/*", "data"],
}


def toctree(entries, *options):
    return "\n".join(["\n```{toctree}", *options, "", *entries, "```\n"])


def add_contents(app, name, source):
    if name == root_doc:
        for caption, links in re.findall(r"(?m)^\| ([^|]+) \| (\[.*) \|$", source[0]):
            pages = [f"{text} <{page}>" for text, page in re.findall(r"\[(.+?)\]\((.+?)\)", links)]
            source[0] += toctree(pages, ":hidden:", f":caption: {caption}")
    elif name in CHILDREN:
        shown = ":maxdepth: 1" if name == "docs/api" else ":hidden:"
        source[0] += toctree(CHILDREN[name], ":glob:", shown)


def page_of(thing):
    if not inspect.isclass(thing):
        return FUNCTIONS
    return next((title for title, kind in KINDS.items() if issubclass(thing, kind)), OTHERS)


def write_reference(app):
    pages = {title: (um, []) for title in (FUNCTIONS, *KINDS, OTHERS)}
    for name in um.__all__:
        pages[page_of(getattr(um, name))][1].append(name)
    for name in MODULES:
        module = importlib.import_module(f"um2l_cvx.{name}")
        pages[module.__name__] = module, module.__all__

    shutil.rmtree(REFERENCE, ignore_errors=True)
    REFERENCE.mkdir()
    for number, (title, (module, names)) in enumerate(pages.items()):
        lines = [":tocdepth: 2", "", title, "=" * len(title), ""]
        lines += [f".. currentmodule:: {module.__name__}", ""]
        lines += [".. autosummary::", "   :nosignatures:", "", *(f"   {n}" for n in names), ""]
        for name in names:
            lines += [*entry(name, getattr(module, name)), ""]
        slug = re.sub(r"\W", "-", title.lower().removeprefix("um2l_cvx."))
        (REFERENCE / f"{number}-{slug}.rst").write_text("\n".join(lines), encoding="utf-8")


def entry(name, thing):
    """A class lists the methods that this package gives it, and not those of scikit-learn."""
    if not inspect.isclass(thing):
        return [f".. autofunction:: {name}"]
    members = {
        member
        for base in thing.__mro__
        if base.__module__.startswith("um2l_cvx")
        for member, value in vars(base).items()
        if not member.startswith("_") and inspect.isroutine(value) | isinstance(value, property)
    }
    members = {member for member in members if not re.fullmatch(r"set_\w+_request", member)}
    if thing is not um.Problem and issubclass(thing, um.Problem):
        members &= FOR_CALLERS
    listed = [f"   :members: {', '.join(sorted(members))}", "   :undoc-members:"]
    return [f".. autoclass:: {name}", *(listed if members else [])]


def mark_up(app, what, name, thing, options, lines):
    """Link the public names in a docstring, and escape its plain-text |x|, f* and w_."""

    def respell(found):
        if found[1] is None:
            return rf"\{found[0]}"
        ours = found[1] in um.__all__ and ".compat." not in name
        return f":obj:`~um2l_cvx.{found[1]}`" if ours else found[0]

    text = re.sub(r"(?s)``(.*?)``|[|*]|_(?!\w)", respell, "\n".join(lines))
    if what == "property":  # Napoleon takes whatever precedes a colon for the type
        text = f": {text}" if text.strip() else text
    lines[:] = text.split("\n")


def write_index(app, error):
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", mark_up, priority=100)
    app.connect("build-finished", write_index)
