"""A package, so that Playwright and its event loop stop before the tests of other folders."""
