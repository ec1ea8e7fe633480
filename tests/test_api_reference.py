"""Public docstrings are valid numpydoc, and the API reference is generated from them."""

import re

import pytest
from numpydoc.validate import validate

from docs.generate_api import API_PAGE, PUBLIC_MODULES, format_api_page, iterate_public_objects

# Checks of content. Those of punctuation and of optional sections are left out.
ERROR_CODES = {
    "GL06",
    "GL07",
    "GL08",
    "SS01",
    "PR01",
    "PR02",
    "PR03",
    "PR04",
    "PR07",
    "PR10",
    "RT01",
}


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_public_docstrings_are_valid_numpydoc(module_name):
    names = [name for name, _ in iterate_public_objects(module_name)]
    errors = [
        f"{name}: {message}"
        for name in names
        for code, message in validate(f"{module_name}.{name}")["errors"]
        if code in ERROR_CODES
    ]
    assert names
    assert not errors, "\n".join(errors)


def test_api_page_matches_docstrings():
    assert API_PAGE.read_text(encoding="utf-8") == format_api_page(), "Run `make docs`."


@pytest.mark.parametrize("page_name", ["tables.md", "scorecard.md", "selection.md", "rbm.md"])
def test_api_page_lists_fitted_attributes_of_manual(page_name):
    text = API_PAGE.with_name(page_name).read_text(encoding="utf-8")
    attributes = re.findall(r"`\w+_`", text)
    api_text = API_PAGE.read_text(encoding="utf-8")
    assert attributes
    assert [name for name in attributes if name not in api_text] == []
