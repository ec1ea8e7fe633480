from pathlib import Path

import pytest

from secateur.data.table import ReadOptions, read_table


@pytest.fixture
def messages():
    return []


@pytest.fixture
def read_content(tmp_path, messages):
    """Write text or bytes to a file and read it. The reader's messages go to `messages`."""

    def read_content(content, kinds=None, categories=None, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = ReadOptions(**options)
        return read_table(path, options, kinds=kinds, categories=categories, tell=messages.append)

    return read_content


@pytest.fixture
def read_column(read_content):
    """Read cells as column x of a file with semicolons, which implies no decimal separator."""

    def read_column(cells, column_type=None, **options):
        lines = "".join(f'r{row};"{cell}"\n' for row, cell in enumerate(cells))
        return read_content("id;x\n" + lines, kinds=column_type and {"x": column_type}, **options)[
            "x"
        ]

    return read_column


@pytest.fixture
def read_case(messages):
    """Read a file of the `cases` directory."""

    def read_case(name):
        return read_table(Path(__file__).parent / "cases" / name, tell=messages.append)

    return read_case
