"""Every example in the manual runs, and every link leads somewhere."""

from pathlib import Path

import pytest

from tests.docs.pages import broken_links, examples_of, failure_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=name_of)
def test_the_examples_run(page, tmp_path):
    if failure := failure_of(page, tmp_path):
        pytest.fail(failure, pytrace=False)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_resolve(page):
    assert broken_links(page) == []


def test_a_failing_example_is_reported_with_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nn = 1\n```\n```python no-run\nn = 2\n```\n```python\nassert n == 2\n```\n"
    )
    assert 'page.md", line 8' in failure_of(page, tmp_path)


def test_an_example_may_not_use_the_network(tmp_path):
    page = tmp_path / "page.md"
    # The event that a look-up would raise, without the look-up.
    page.write_text("```python\nimport sys\nsys.audit('socket.getaddrinfo', 'elsewhere')\n```\n")
    assert "reached for elsewhere" in failure_of(page, tmp_path)


def test_missing_files_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](page.md#d) ![3](gone.png) [4](https://a.test)")
    assert broken_links(page) == ["page.md#d", "gone.png"]
