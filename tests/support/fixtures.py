"""A pytest plugin: the servers that tests of the store and of production share."""

from contextlib import contextmanager

import pytest

from tests.support import backing


def pytest_addoption(parser):
    parser.addoption(
        "--require-servers", action="store_true", help="fail, not skip, where a server is missing"
    )
    parser.addoption(
        "--thorough", action="store_true", help="the long forms of the fault run and the fuzzing"
    )


@pytest.fixture(scope="session")
def skip_if_missing(pytestconfig):
    @contextmanager
    def guard():
        try:
            yield
        except backing.Missing as missing:
            (pytest.fail if pytestconfig.option.require_servers else pytest.skip)(str(missing))

    return guard


@pytest.fixture(scope="session")
def postgres(skip_if_missing):
    with skip_if_missing(), backing.Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def redis(skip_if_missing):
    with skip_if_missing(), backing.Redis() as running:
        yield running


@pytest.fixture(scope="session")
def s3():
    with backing.S3() as running:
        yield running
