"""A model as one C99 file, which needs only the standard library and allocates nothing."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from secateur.store.export import c_runtime
from secateur.store.export.attributions import C_SECANT_TEMPLATE, ReasonGraph
from secateur.store.export.expressions import (
    ACTIVATION_EXPRESSIONS,
    CategoryLookup,
    ExpressionGraph,
    ExpressionPrinter,
)
from secateur.store.export.spellings import TrimmedSpellings
from secateur.utils.errors import InputError

LINE_WIDTH = 100
INDENT = "    "

_PARAMETERS = "const double *numbers, const char *const *categories"
_TEMPLATES = {
    "abs": "fabs({})",
    "max": "fmax({}, {})",
    "step": "({} > {} ? 1.0 : 0.0)",
    "gap": "(isnan({}) ? 1.0 : 0.0)",
    "secant": C_SECANT_TEMPLATE,
}
_HEADER = """\
/* A model pruned by Secateur. C99; link with -lm, and do not use -ffast-math.
 *
 * `numbers` and `categories` contain one row, in the order of the two lists of names below.
 * A date is days since 1970, a duration is seconds, and a missing number or date is NAN.
 * A category is UTF-8 text as in the training data, and a missing one is "" or NULL.
 */
#include <math.h>
#include <stddef.h>"""


class _Function(NamedTuple):
    comment: str
    signature: str
    statements: list[str]  # those that follow the variable definitions


def format_c_source(graph: ExpressionGraph, reasons: ReasonGraph | None, prefix: str) -> str:
    """Return the source file, whose public names start with `prefix`."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(f"`prefix` must be a C identifier (letters, digits, _), got {prefix!r}.")
    writer = _VariableWriter(graph, reasons)
    functions = list(_build_functions(graph, reasons, prefix, writer.printer))
    bodies = [writer.format_body(function.statements) for function in functions]

    names = {"number": writer.number_names, "category": writer.category_names}
    if graph.classes:
        names["class"] = [str(label) for label in graph.classes]
    parts = [_HEADER]
    parts += [f"/* {function.comment} */\n{function.signature};" for function in functions]
    for group, texts in names.items():
        parts.append(_format_string_array(f"const char *const {prefix}_{group}_names", texts))
    # A compiler warns about a static function that is never called.
    called = set(re.findall(r"(\w+)\(", "\n".join(bodies)))
    parts += [source for name, source in c_runtime.FUNCTIONS.items() if name in called]
    if "activate" in called:
        activation = writer.printer.format_expression(ACTIVATION_EXPRESSIONS[graph.activation])
        parts.append(f"static double activate(double z) {{ return {activation}; }}")
    parts += writer.arrays
    if reasons is not None:
        column_names = [column.name for column in graph.columns.values()]
        parts.append(_format_string_array("static const char *const column_names", column_names))
    for function, body in zip(functions, bodies, strict=True):
        parts.append(f"{function.signature}\n{{\n{body}\n}}")
    return "\n\n".join(parts) + "\n"


def _build_functions(
    graph: ExpressionGraph, reasons: ReasonGraph | None, prefix: str, printer: ExpressionPrinter
) -> Iterator[_Function]:
    if graph.classes:
        logits = ["0.0", "y1"] if len(graph.output.names) == 1 else graph.output.names
        yield _Function(
            f"Writes {len(logits)} probabilities, and returns the predicted class's index.",
            f"int {prefix}_predict({_PARAMETERS}, double *probabilities)",
            [
                f"const double logits[] = {{{', '.join(logits)}}};",
                f"const double costs[] = {{{', '.join(map(repr, graph.costs))}}};",
                f"return choose_class(logits, costs, {len(logits)}, probabilities);",
            ],
        )
    else:
        yield _Function(
            "Returns the prediction.",
            f"double {prefix}_predict({_PARAMETERS})",
            [f"return {printer.format_expression(graph.prediction)};"],
        )
    if graph.points is not None:
        yield _Function(
            "Returns the scorecard's points.",
            f"long {prefix}_points({_PARAMETERS})",
            [f"return (long){printer.format_expression(graph.points)};"],
        )
    if reasons is not None:
        counts = f"{len(graph.columns)}, {reasons.n_reasons}, {int(reasons.adverse_only)}"
        yield _Function(
            f"Writes up to {reasons.n_reasons} reasons, and returns their number.",
            f"int {prefix}_reasons({_PARAMETERS}, const char **reasons, double *contributions)",
            [
                f"double attributions[] = {{{', '.join(reasons.steps[-1])}}};",
                f"return select_reasons(attributions, column_names, {counts}, "
                "reasons, contributions);",
            ],
        )


class _VariableWriter:
    """The definition of every variable, and the static arrays that they read."""

    def __init__(self, graph: ExpressionGraph, reasons: ReasonGraph | None) -> None:
        self.printer = ExpressionPrinter(self._format_lookup, _TEMPLATES)
        self.number_names: list[str] = []
        self.category_names: list[str] = []
        self.arrays: list[str] = []
        self._graph = graph
        self._category_numbers: dict[str, dict[str, int]] = {}  # from 1; 0 is any other category
        self._definitions: dict[str, str] = {}
        for name in graph.columns:
            self._define_column(name)
        for name, expression in graph.inputs.items():
            self._define_double(name, self.printer.format_expression(expression))
        for layer in graph.hidden:
            for name, total in layer.format_sums():
                self._define_double(f"z_{name}", total)
                self._define_double(name, f"activate(z_{name})")
        for name, total in graph.output.format_sums():
            self._define_double(name, total)
        for step in reasons.steps if reasons else ():
            for name, expression in step.items():
                self._define_double(name, self.printer.format_expression(expression))

    def format_body(self, statements: Sequence[str]) -> str:
        """Return `statements`, preceded by the definitions that they depend on."""
        lines = list(statements)
        needed = set(re.findall(r"\w+", " ".join(statements)))
        for name, definition in reversed(self._definitions.items()):
            if name in needed:
                lines.insert(0, definition)
                needed.update(re.findall(r"\w+", definition))
        unused = [f"(void){array};" for array in ("numbers", "categories") if array not in needed]
        return "\n".join(map(_wrap_line, unused + lines))

    def _define_double(self, name: str, value: str) -> None:
        self._definitions[name] = f"const double {name} = {value};"

    def _define_column(self, name: str) -> None:
        column = self._graph.columns[name]
        if column.column_type != "category":
            self._define_double(name, f"numbers[{len(self.number_names)}]")
            self.number_names.append(column.name)
            return
        numbers = {key: i for i, key in enumerate(self._graph.get_used_categories(name), 1)}
        spellings = TrimmedSpellings.from_column(column, numbers)
        entries = [
            f"{{{_format_string(text)}, {numbers.get(category, 0)}}}"
            for part in (spellings.case_sensitive, spellings.lower_case)
            for text, category in sorted(part.items())
        ]
        array = f"spellings_{name}"
        self.arrays.append(_format_array(f"static const struct spelling {array}", entries))
        cell = f"categories[{len(self.category_names)}]"
        call = f"find_category({cell}, {array}, {len(spellings.case_sensitive)}, {len(entries)})"
        self._definitions[name] = f"const int {name} = {call};"
        self._category_numbers[name] = numbers
        self.category_names.append(column.name)

    def _format_lookup(self, lookup: CategoryLookup) -> str:
        numbers = self._category_numbers[lookup.column]
        if lookup.indicated is not None:
            return f"({lookup.column} == {numbers[lookup.indicated]} ? 1.0 : 0.0)"
        array = f"values{len(self.arrays)}"
        values = [0.0, *(float(lookup.table.get(category, 0)) for category in numbers)]
        self.arrays.append(_format_array(f"static const double {array}", map(repr, values)))
        return f"{array}[{lookup.column}]"


def _format_array(declaration: str, entries: Iterable[str]) -> str:
    return f"{declaration}[] = {{\n" + "".join(f"{INDENT}{entry},\n" for entry in entries) + "};"


def _format_string_array(declaration: str, texts: Iterable[str]) -> str:
    return _format_array(declaration, [*map(_format_string, texts), "NULL"])


def _format_string(text: str) -> str:
    """Return an ASCII literal, in which quotes, backslashes and trigraphs are escaped."""
    if "\0" in text:
        raise InputError(f"C cannot contain the NUL character in {text!r}: rename it and refit.")
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(characters)}"'


def _wrap_line(statement: str) -> str:
    return textwrap.fill(
        statement,
        LINE_WIDTH,
        initial_indent=INDENT,
        subsequent_indent=2 * INDENT,
        break_on_hyphens=False,
    )
