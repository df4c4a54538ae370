"""Results as Markdown tables, printed a row at a time, in the form that the manual has them."""

import re

_FIRST_WIDTH, _WIDTH = 50, 9
_TABLE = re.compile(r"^(\|.*\|)\n(?:\|.*\|\n)+", re.MULTILINE)


class Table:
    """Prints its header when it is made.

    Attributes:
        missed: Whether any row has missed its target.
    """

    def __init__(self, *columns: str) -> None:
        self.missed = False
        self._columns = columns
        print()
        self._print(columns)
        print(f"|---{'|--:' * (len(columns) - 1)}|")

    def add(
        self,
        *cells: str,
        figure: float,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Print a row of `cells`, then the figure, then its target if the table has that column."""
        target, missed = "", False
        if at_least is not None:
            target, missed = f"≥ {at_least:g}", figure < at_least
        elif at_most is not None:
            target, missed = f"≤ {at_most:g}", figure > at_most
        self.missed |= missed
        digits = 0 if isinstance(figure, int) else 2 if figure < 10 else 1
        row = *cells, f"{figure:.{digits}f}", target + ", missed" * missed
        self._print(row[: len(self._columns)])

    def _print(self, cells: tuple[str, ...]) -> None:
        rest = zip(cells[1:], self._columns[1:], strict=True)
        padded = [cell.rjust(max(_WIDTH, len(column))) for cell, column in rest]
        print("|", " | ".join([cells[0].ljust(_FIRST_WIDTH), *padded]), "|", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.{2 if size < 1e7 else 1}f} MB"


def with_tables(page: str, output: str) -> str:
    """Return `page` with each table of `output` in place of the one that has the same header."""
    new = {found[1]: found[0] for found in _TABLE.finditer(re.sub(" {2,}", " ", output))}
    if unknown := new.keys() - set(_TABLE.findall(page)):
        raise ValueError(f"The page has no table with the header {min(unknown)}")
    return _TABLE.sub(lambda old: new.get(old[1], old[0]), page)
