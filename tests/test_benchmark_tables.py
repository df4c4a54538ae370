"""The benchmarks print the manual's tables, and `--publish` puts them in their places."""

import pytest

from benchmarks.table import Table, with_tables

PAGE = (
    "Intro\n\n| Job | Ratio | Target |\n|---|--:|--:|\n| old | 9 | |\n\n| Other |\n|---|\n\nEnd\n"
)


def test_a_table_replaces_the_one_with_its_header_and_shows_a_miss(capsys):
    table = Table("Job", "Ratio", "Target")
    table.add("fast", figure=2.0, at_least=2)
    assert not table.missed
    table.add("slow", figure=12.5, at_most=12)
    assert table.missed
    rows = "| fast | 2.00 | ≥ 2 |\n| slow | 12.5 | ≤ 12, missed |\n"
    assert with_tables(PAGE, capsys.readouterr().out) == PAGE.replace("| old | 9 | |\n", rows)


def test_a_table_that_the_page_lacks_is_refused(capsys):
    Table("Unknown", "Ratio")
    with pytest.raises(ValueError, match="Unknown"):
        with_tables(PAGE, capsys.readouterr().out)
