"""A pytest plugin: the servers that tests of the store and of production share."""

import gc
from contextlib import contextmanager

import pytest

from tests.support import backing, launcher


def pytest_addoption(parser):
    parser.addoption(
        "--require-servers", action="store_true", help="fail, not skip, where a server is missing"
    )


def pytest_configure(config):
    launcher.forking = not config.option.thorough


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking torch and the other imports again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def skip_if_missing(pytestconfig):
    assert not pytestconfig.option.quick, "A test that needs another program must be slow."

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


@pytest.fixture(scope="session")
def minio(skip_if_missing):
    with skip_if_missing(), backing.Minio() as running:
        yield running
