"""A model as one SQL query, in the syntax that SQLite, DuckDB and PostgreSQL share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest

from secateur.store.export.attributions import MIN_ATTRIBUTION, SQL_SECANT_TEMPLATE, ReasonGraph
from secateur.store.export.expressions import (
    ACTIVATION_EXPRESSIONS,
    CategoryLookup,
    ExpressionGraph,
    ExpressionPrinter,
)
from secateur.store.export.spellings import TrimmedSpellings
from secateur.store.export.sql_dates import build_date_steps
from secateur.store.export.sql_numbers import build_number_steps
from secateur.store.export.sql_parsing import cast_to_text
from secateur.store.export.sql_syntax import (
    Step,
    cast_to_double,
    format_literal,
    format_literals,
    format_number,
    format_query,
    quote_identifier,
)
from secateur.utils.errors import InputError

DIALECTS = ("sqlite", "duckdb", "postgresql")
MIN_EXPONENT = -600  # PostgreSQL raises an error when exp, or a product of its result, underflows

_HEADER = """\
-- A model pruned by Secateur. The query returns one row for each row of the table, in order.
-- The results are NULL for a row with a number or date that cannot be parsed.
"""
# With CASE, because the databases name the least and greatest of two numbers differently.
_TEMPLATES = {
    "clip": "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END",
    "max": "CASE WHEN {0} > {1} THEN {0} ELSE {1} END",
    "step": "CASE WHEN {} > {} THEN 1e0 ELSE 0e0 END",
    "fill": "coalesce({}, {})",
    "gap": "CASE WHEN {} IS NULL THEN 1e0 ELSE 0e0 END",
    "secant": SQL_SECANT_TEMPLATE,
}


def format_sql_query(
    graph: ExpressionGraph,
    reasons: ReasonGraph | None,
    table: str,
    keep: Sequence[str],
    dialect: str | None,
) -> str:
    """Return a query on `table` for the columns in `keep` and the model's results."""
    _check_distinct_names([column.name for column in graph.columns.values()])
    spellings = {
        name: TrimmedSpellings.from_column(column, set(graph.get_used_categories(name)))
        for name, column in graph.columns.items()
        if column.column_type == "category"
    }
    printer = ExpressionPrinter(partial(_format_lookup, spellings), _TEMPLATES, format_number)
    kept = {f"k{number}": name for number, name in enumerate(keep, 1)}
    steps = _build_input_steps(graph, spellings, kept, dialect)
    steps += _build_network_steps(graph, printer)
    results = _build_results(graph, printer)
    if reasons is not None:
        steps += _build_reason_steps(graph, reasons, printer)
        results |= _build_reason_results(graph, reasons)

    items = []
    reserved = {name.lower() for name in results}
    for variable, name in kept.items():
        while name.lower() in reserved:
            name += "_"
        items.append(f"{variable} AS {quote_identifier(name)}")
    for name, expression in results.items():
        items.append(f"CASE WHEN is_valid THEN {expression} END AS {quote_identifier(name)}")
    return _HEADER + format_query(steps, items, table, order="n")


def _build_input_steps(
    graph: ExpressionGraph,
    spellings: Mapping[str, TrimmedSpellings],
    kept: Mapping[str, str],
    dialect: str | None,
) -> list[Step]:
    """Return the steps that define `n`, `is_valid`, the kept columns and the typed columns."""
    # Qualified by t, an absent column is an error. Unqualified, SQLite would take it for a string.
    first_step = {variable: f"t.{quote_identifier(name)}" for variable, name in kept.items()}
    column_steps = [[{"n": "row_number() OVER ()"} | first_step]]
    invalid_flags = []
    for name, column in graph.columns.items():
        cell = f"t.{quote_identifier(column.name)}"
        column_steps.append([{f"value_{name}": f"nullif({cast_to_text(cell)}, '')"}])
        if column.column_type == "category":
            column_steps.append([{name: _format_category_key(cell, spellings[name])}])
            continue
        invalid_flags.append(f"invalid_{name}")
        if column.column_type == "date":
            column_steps.append(build_date_steps(name, cell, column))
        else:
            column_steps.append(build_number_steps(name, cell, column, dialect))
    steps = [
        {name: expression for step in parallel_steps for name, expression in step.items()}
        for parallel_steps in zip_longest(*column_steps, fillvalue={})
    ]
    return [*steps, {"is_valid": f"NOT ({' OR '.join(invalid_flags) or 'FALSE'})"}]


def _format_category_key(cell: str, spellings: TrimmedSpellings) -> str:
    text = cast_to_text(cell)
    if not spellings.case_sensitive:
        return f"lower({text})"
    case_sensitive = format_literals(spellings.case_sensitive)
    return f"CASE WHEN {text} IN {case_sensitive} THEN {text} ELSE lower({text}) END"


def _format_lookup(spellings: Mapping[str, TrimmedSpellings], lookup: CategoryLookup) -> str:
    column = spellings[lookup.column]
    keys_by_value = defaultdict(list)
    for key, category in (column.lower_case | column.case_sensitive).items():
        if category in lookup.table:
            keys_by_value[float(lookup.table[category])].append(key)
    cases = "\n      ".join(
        f"WHEN {lookup.column} IN {format_literals(keys)} THEN {format_number(value)}"
        for value, keys in keys_by_value.items()
    )
    return cast_to_double(f"CASE {cases} ELSE 0e0 END") if cases else "0e0"


def _build_network_steps(graph: ExpressionGraph, printer: ExpressionPrinter) -> Iterator[Step]:
    if graph.inputs:
        yield {x: cast_to_double(printer.format_expression(e)) for x, e in graph.inputs.items()}
    activation = ACTIVATION_EXPRESSIONS[graph.activation]
    for layer in graph.hidden:
        yield {f"z_{name}": total for name, total in layer.format_sums(format_number)}
        yield {name: printer.format_expression(activation, z=f"z_{name}") for name in layer.names}
    logits = dict(graph.output.format_sums(format_number))
    if len(graph.classes) > len(logits):
        logits = {"y0": "0e0"} | logits
    yield {name: cast_to_double(total) for name, total in logits.items()}
    if graph.classes:
        yield {"max_logit": _select_by_maximum(list(logits), list(logits))}
        exponents = (_TEMPLATES["max"].format(f"{y} - max_logit", MIN_EXPONENT) for y in logits)
        powers = {f"e{number}": f"exp({x})" for number, x in enumerate(exponents, 1)}
        yield powers
        yield {"total": " + ".join(powers)}


def _build_results(graph: ExpressionGraph, printer: ExpressionPrinter) -> dict[str, str]:
    if not graph.classes:
        return {"prediction": printer.format_expression(graph.prediction)}
    weighted = [f"e{i} * {format_number(cost)}" for i, cost in enumerate(graph.costs, 1)]
    results = {"prediction": _select_by_maximum(weighted, list(map(format_literal, graph.classes)))}
    for number, label in enumerate(graph.classes, 1):
        results[f"probability_{label}"] = f"e{number} / total"
    if graph.points is not None:
        results["points"] = f"CAST({printer.format_expression(graph.points)} AS INTEGER)"
    return results


def _build_reason_steps(
    graph: ExpressionGraph, reasons: ReasonGraph, printer: ExpressionPrinter
) -> Iterator[Step]:
    """Yield the attributions, and their ranks, which are NULL for a column that is no reason."""
    for step in reasons.steps:
        yield {name: printer.format_expression(expression) for name, expression in step.items()}
    sizes = [f"a_{c}" if reasons.adverse_only else f"abs(a_{c})" for c in graph.columns]
    ranks = {}
    for index, (name, size) in enumerate(zip(graph.columns, sizes, strict=True)):
        comparisons = [f"{other} >= {size}" for other in sizes[: index + 1]]
        comparisons += [f"{other} > {size}" for other in sizes[index + 1 :]]
        rank = " + ".join(f"CAST({comparison} AS INTEGER)" for comparison in comparisons)
        ranks[f"rank_{name}"] = f"CASE WHEN {size} > {MIN_ATTRIBUTION} THEN {rank} END"
    yield ranks


def _build_reason_results(graph: ExpressionGraph, reasons: ReasonGraph) -> dict[str, str]:
    values_by_result = {
        "reason": [format_literal(column.name) for column in graph.columns.values()],
        "value": [f"value_{name}" for name in graph.columns],
        "contribution": [f"a_{name}" for name in graph.columns],
    }
    results = {}
    for rank in range(1, reasons.n_reasons + 1):
        for result, values in values_by_result.items():
            pairs = zip(graph.columns, values, strict=True)
            cases = " ".join(f"WHEN rank_{name} THEN {value}" for name, value in pairs)
            results[f"{result}_{rank}"] = f"CASE {rank} {cases} END"
    return results


def _select_by_maximum(keys: Sequence[str], values: Sequence[str]) -> str:
    """Return the entry of `values` at the index of the first maximum of `keys`."""
    cases = (
        f"WHEN {' AND '.join(f'{key} >= {later}' for later in keys[i + 1 :])} THEN {values[i]}"
        for i, key in enumerate(keys[:-1])
    )
    return f"CASE {' '.join(cases)} ELSE {values[-1]} END"


def _check_distinct_names(names: Sequence[str]) -> None:
    seen: dict[bytes, str] = {}
    for name in names:
        if (duplicate := seen.setdefault(name.encode().lower(), name)) != name:
            raise InputError(
                f"SQL cannot distinguish the columns {duplicate!r} and {name!r}, which differ only "
                "in case: rename one and refit."
            )
