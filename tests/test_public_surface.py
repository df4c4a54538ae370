"""Nothing leaves the public surface, and nothing joins it by accident."""

import pytest

from tests.public_surface import LISTING, surface

LISTED = set(LISTING.read_text(encoding="utf-8").splitlines())
REWRITE = "run `python -m tests.public_surface` and commit the listing"


@pytest.fixture(scope="module")
def found():
    return set(surface())


def test_nothing_is_removed_or_changed(found):
    if gone := "\n".join(sorted(LISTED - found)):
        advice = f"Restore these. Only if every existing call still works, {REWRITE}."
        pytest.fail(f"{advice}\n{gone}", pytrace=False)


def test_nothing_is_added_unlisted(found):
    if new := "\n".join(sorted(found - LISTED)):
        advice = f"Make these private or, to keep them for good, {REWRITE}."
        pytest.fail(f"{advice}\n{new}", pytrace=False)
