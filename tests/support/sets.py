"""A pytest plugin: which tests are quick, which are slow, and which run only when asked for.

`make test` runs the quick set, and `make test-slow` all the others. A test is slow if it needs
more than Python packages, or has the mark `slow` because it takes seconds. So is a test in a
folder of long tests, such as those of the whole service, unless it has the mark `smoke`.
"""

import pytest

# Fixtures, and values of parameters, that stand for a server, the browser or the wheel.
_OUTSIDE = {"skip_if_missing", "postgresql", "s3", "minio", "installed"}
_SLOW_FOLDERS = {
    "benchmarks",
    "browser",
    "cli",
    "gpu",
    "ledger",
    "people",
    "production",
    "service",
    "trainers",
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")
    parser.addoption(
        "--thorough",
        action="store_true",
        help="the long forms of the tests, and a new interpreter for every command",
    )


def pytest_ignore_collect(collection_path, config):
    """`make test` does not install Playwright, which the browser tests import."""
    return (config.option.quick and collection_path.match("tests/browser")) or None


def _needs_more_than_python(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return not _OUTSIDE.isdisjoint([*item.fixturenames, *(v for v in values if isinstance(v, str))])


def _takes_long(item):
    return item.path.parent.name in _SLOW_FOLDERS and not item.get_closest_marker("smoke")


@pytest.hookimpl(tryfirst=True)  # `-m slow` reads the marks in this hook
def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        return (item.get_closest_marker("slow") and config.option.quick) or (
            item.get_closest_marker("thorough") and not config.option.thorough
        )

    for item in items:
        if _takes_long(item) or _needs_more_than_python(item):
            item.add_marker(pytest.mark.slow)
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
