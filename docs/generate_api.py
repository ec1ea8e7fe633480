"""Write docs/api.md from the public docstrings: `make docs`."""

import importlib
import inspect
import re
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from numpydoc.docscrape import NumpyDocString, Parameter

API_PAGE = Path(__file__).with_name("api.md")
# Module -> its public names. None stands for `__all__`, or else for every `plot_` function.
PUBLIC_MODULES = {
    "secateur": None,
    "secateur.torch": None,
    "secateur.data.table": ["read_table", "ReadOptions"],
    "secateur.data.formats.fasta": ["read_fasta"],
    "secateur.store.export": ["export_inputs"],
    "secateur.report.figures": None,
    "secateur.report.rbm_figures": None,
    "secateur.report.selection_figures": None,
    "secateur.report.written_model": ["written_model"],
    "secateur.articles.obd": ["run"],
    "secateur.articles.obd_data": ["two_gaussians"],
}
# Other packages of Secateur call these, so they have no underscore.
INTERNAL_METHODS = {
    "convert_columns",
    "from_state",
    "get_stage_predictor",
    "make_training_set",
    "to_state",
}
INTRODUCTION = """\
<!-- Generated from the docstrings by `make docs`. -->
# Python API

Estimators follow scikit-learn's protocol, so they work in `Pipeline`, `GridSearchCV` and pickle.
Invalid input raises `InputError`, a `ValueError`. Names that are not listed here are internal."""


def iterate_public_objects(module_name: str) -> Iterator[tuple[str, Any]]:
    """Yield the qualified name and object of each public class, method and function."""
    module = importlib.import_module(module_name)
    plot_functions = [name for name in dir(module) if name.startswith("plot_")]
    for name in PUBLIC_MODULES[module_name] or getattr(module, "__all__", plot_functions):
        member = getattr(module, name)
        yield name, member
        if inspect.isclass(member):
            for method_name, method in inspect.getmembers(member, inspect.isroutine):
                is_own = (getattr(method, "__module__", None) or "").startswith("secateur")
                if is_own and method_name[0] != "_" and method_name not in INTERNAL_METHODS:
                    yield f"{name}.{method_name}", method


def format_signature(name: str, member: Any) -> str:
    if inspect.isclass(member) and issubclass(member, Exception):
        return f"{name}({member.__base__.__name__})"
    signature = inspect.signature(member, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    # A function as a default value would print its address.
    return re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{inspect.Signature(parameters)}")


def parse_docstring(member: Any) -> NumpyDocString:
    return NumpyDocString(inspect.getdoc(member) or "")


def find_fitted_properties(member: Any, documented: list[Parameter]) -> Iterator[Parameter]:
    """Yield a class's fitted attributes that are properties and are not in `documented`."""
    names = {field.name for field in documented}
    for name, value in inspect.getmembers(member, lambda value: isinstance(value, property)):
        if name.endswith("_") and name[0] != "_" and name not in names:
            docstring = parse_docstring(value)
            yield Parameter(name, get_return_annotation(value.fget), docstring["Summary"])


def get_return_annotation(function: Any) -> str:
    return get_annotations(function, format=Format.STRING).get("return", "")


def find_result_class(member: Any) -> type | None:
    """Return the dataclass that a function returns, unless it has an entry of its own."""
    if not inspect.isroutine(member):
        return None
    module = inspect.getmodule(inspect.unwrap(member))
    result_class = getattr(module, get_return_annotation(member), None)
    if not (isinstance(result_class, type) and is_dataclass(result_class)):
        return None
    public_objects = chain.from_iterable(map(iterate_public_objects, PUBLIC_MODULES))
    return None if result_class.__name__ in dict(public_objects) else result_class


def format_table(title: str, fields: list[Parameter]) -> str:
    rows = [
        [field.name and f"`{field.name}`", field.type, " ".join(field.desc)] for field in fields
    ]
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
    header = f"| {title} | Type | Description |\n|---|---|---|\n"
    return header + "\n".join(f"| {line} |" for line in lines)


def format_entry(name: str, member: Any) -> Iterator[str]:
    """Yield the Markdown paragraphs that describe one object."""
    docstring = parse_docstring(member)
    yield f"{'####' if '.' in name else '###'} `{name}`"
    yield f"`{format_signature(name, member)}`"
    yield "\n".join([*docstring["Summary"], *docstring["Extended Summary"]])
    tables = {title: list(docstring[title]) for title in ("Parameters", "Attributes", "Returns")}
    tables["Attributes"] += find_fitted_properties(member, docstring["Attributes"])
    if result_class := find_result_class(member):
        tables[f"Fields of {result_class.__name__}"] = parse_docstring(result_class)["Parameters"]
    yield from (format_table(title, fields) for title, fields in tables.items() if fields)


def format_api_page() -> str:
    paragraphs = [INTRODUCTION]
    for module_name in PUBLIC_MODULES:
        paragraphs.append(f"## `{module_name}`")
        for name, member in iterate_public_objects(module_name):
            paragraphs.extend(format_entry(name, member))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    API_PAGE.write_text(format_api_page(), encoding="utf-8")
