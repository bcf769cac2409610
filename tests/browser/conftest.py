import pytest

from tests.support.browser import Visitor, chromium
from tests.support.own_project import OwnProject
from tests.support.seeding import seed_of


# Not for the session: Playwright keeps an event loop running, which other tests would meet.
@pytest.fixture(scope="module")
def browser(skip_if_missing):
    with skip_if_missing(), chromium() as running:
        yield running


@pytest.fixture
def visitor(browser, server, project):
    """No visit may raise an error, leave the service's origin, or put the key in a URL."""
    visiting = Visitor(browser, server.url)
    yield visiting
    visiting.context.close()
    own = (f"{server.url}/", f"blob:{server.url}/", "data:")
    assert visiting.faults == []
    key = project.key.secret
    assert [url for url in visiting.requests if not url.startswith(own) or key in url] == []


@pytest.fixture
def own_project(server, request, tmp_path):
    with OwnProject(server, seed_of(request.node), tmp_path) as own:
        yield own
