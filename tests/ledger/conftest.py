import pytest
from anyio.from_thread import start_blocking_portal

from tests.support.witnesses import Owner


@pytest.fixture(scope="module")
def shared_owner(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch, start_blocking_portal() as portal:
        yield Owner(tmp_path_factory.mktemp("ledger"), monkeypatch, portal)


@pytest.fixture
def owner(shared_owner):
    shared_owner.reset()
    return shared_owner
