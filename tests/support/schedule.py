"""A pytest plugin: which tests share a process under `--dist loadgroup`, and which go first."""

import pytest

# Each process would build its own, so all files that use one of these form one group.
_COSTLY_FIXTURES = ("cluster", "cases", "installed")

# The longest groups go first, so that no process is left with one at the end.
_FIRST = (
    "cluster",
    "server",
    "cases",
    "installed",
    "tests/production/test_long_fault_run.py",
    "tests/production/test_faults.py",
    "tests/service/",
    "tests/browser/",
    "tests/cli/",
    "tests/production/",
)

# These read the cluster's whole store, which every other test adds to.
_FIRST_IN_GROUP = ("tests/production/test_backup.py", "tests/production/test_erasure.py")


@pytest.hookimpl(tryfirst=True)  # xdist reads the marks in this hook
def pytest_collection_modifyitems(config, items):
    def file_of(item):
        return item.nodeid.partition("::")[0]

    groups = {file_of(item): file_of(item) for item in items}
    # The quick set has so few tests of the service that one process can run them all.
    for name in (*_COSTLY_FIXTURES, "server") if config.option.quick else _COSTLY_FIXTURES:
        groups |= {file_of(item): name for item in items if name in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[file_of(item)]))

    def rank(item):
        group = groups[file_of(item)]
        place = next((n for n, start in enumerate(_FIRST) if group.startswith(start)), len(_FIRST))
        return place, file_of(item) not in _FIRST_IN_GROUP

    items.sort(key=rank)
