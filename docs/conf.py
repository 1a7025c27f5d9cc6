"""Builds the manual: sphinx-build -W docs build/site"""

import runpy
from operator import attrgetter
from pathlib import Path

import imbalanced_rf
from imbalanced_rf.utils._summary import SummaryMixin

project, release = "imbalanced_rf", imbalanced_rf.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
html_theme, html_title, html_show_copyright = "furo", project, False
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
# Sphinx's own fields would garble an entry with several names, and drop the end of `class_`.
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"
sphinx_gallery_conf = {
    "examples_dirs": "../vignettes",
    "gallery_dirs": "walkthroughs",
    "filename_pattern": r"\.py",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "show_signature": False,
    "capture_repr": (),
}


def add_results(app, page, source):
    """End the reference with the results that functions return but the package does not export."""
    if page == "reference/api":
        exported = [getattr(imbalanced_rf, name) for name in imbalanced_rf.__all__]
        results = sorted(
            set(SummaryMixin.__subclasses__()) - set(exported), key=lambda c: c.__name__
        )
        for result in results:
            name = f"{result.__module__}.{result.__name__}"
            source[0] += f"\n```{{eval-rst}}\n.. autoclass:: {name}\n   :members:\n```\n"


def hide_constructors(app, what, name, member, options, signature, returns):
    """Results come from functions, so their own arguments are of no use to a reader."""
    return ("", None) if what == "class" and issubclass(member, SummaryMixin) else None


def skip_aliases(app, what, name, member, skip, options):
    """Their class describes them, and their own docstring is only that of `attrgetter`."""
    return isinstance(getattr(member, "fget", None), attrgetter) or None


def check_examples(app):
    """Fail the build if an example of the guide prints something other than its page shows."""
    if pages := runpy.run_path(Path(app.srcdir, "examples.py"))["find_outdated_pages"]():
        raise RuntimeError(f"The output in {pages} is outdated. Run python docs/examples.py.")


def setup(app):
    app.connect("builder-inited", check_examples)
    app.config.add_module_names = False
    app.connect("source-read", add_results)
    app.connect("autodoc-process-signature", hide_constructors)
    app.connect("autodoc-skip-member", skip_aliases)
