"""Find the formulas of an xlsx worksheet that have no cached value.

Libraries that write workbooks do not evaluate formulas. They store no value, or zero.
"""

import re
import zipfile
from typing import BinaryIO
from xml.etree import ElementTree

_FORMULA_CELL = re.compile(
    rb'<c (?=[^>]*\br="(?P<column>[A-Z]+)(?P<row>\d+)")(?P<attributes>[^>]*)>\s*'
    rb"<f\b(?:[^>]*/>|[^>]*>[^<]*</f>)\s*(?:<v>(?P<value>[^<]*)</v>)?"
)
_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def find_uncalculated_cells(source: BinaryIO, sheet_name: str) -> list[tuple[int, int]]:
    """Return (row, column) indices. For a workbook that is not xlsx, return an empty list."""
    try:
        archive = zipfile.ZipFile(source)
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {item.get("Id"): item.attrib["Target"] for item in relationships}
        sheets = {item.get("name"): item for item in workbook.iterfind(".//{*}sheet")}
        target = targets[sheets[sheet_name].get(_RELATIONSHIP_ID)]
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except zipfile.BadZipFile, KeyError, ElementTree.ParseError:
        return []
    formulas = list(_FORMULA_CELL.finditer(content)) if b"</f>" in content else []
    requests_calculation = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    if not requests_calculation or any(cell["value"] != b"0" for cell in formulas):
        # An empty value is a real result if the cell's type is string.
        formulas = [
            cell for cell in formulas if not cell["value"] and b't="str"' not in cell["attributes"]
        ]
    return [(int(cell["row"]) - 1, _parse_column_letters(cell["column"])) for cell in formulas]


def _parse_column_letters(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
