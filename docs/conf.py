project = "roughsig"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
html_theme = "furo"
html_title = "roughsig"
html_show_copyright = False


def plain_bars(app, what, name, obj, options, lines):
    """In a docstring, |x| is a norm and not a substitution."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", plain_bars)
    # scikit-learn adds `set_fit_request` and the like, with links into its own manual.
    app.connect("autodoc-skip-member", lambda _, __, name, *___: name.endswith("_request") or None)
