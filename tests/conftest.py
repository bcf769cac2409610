import pytest
from hypothesis import settings

from tests.support import samples
from tests.support.demo import install_wheel, kept_demo
from tests.support.projects import Project
from tests.support.seeding import seed_of
from tests.support.server import Server


def pytest_configure(config):
    examples = 300 if config.option.thorough else 100
    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, max_examples=examples
    )
    settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    import torch  # here, or xdist's controller would load it before it starts a worker

    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture
def own_project(server, request):
    with Project(server, seed_of(request.node)) as own:
        yield own


@pytest.fixture(scope="module")
def shared_project(server, request):
    """Holds what is costly to make. No test may change what the others read there."""
    with Project(server, seed_of(request.node)) as shared:
        yield shared


@pytest.fixture
def project(request):
    """The test's own project, unless another of its fixtures lies in the module's shared one."""
    shares = "shared_project" in request.fixturenames
    return request.getfixturevalue("shared_project" if shares else "own_project")


@pytest.fixture
def client(project):
    return project.client


@pytest.fixture
def http(project):
    return project.http


@pytest.fixture
def data_file(client, tmp_path_factory):
    return client.upload(samples.save(tmp_path_factory.mktemp("data"), samples.blobs()))


@pytest.fixture
def dataset(client, data_file):
    return client.add_dataset(data_file)


@pytest.fixture(scope="session")
def checkpoint(server, tmp_path_factory):
    """The path of an MLP trained on the rows of `dataset`."""
    folder = tmp_path_factory.mktemp("model")
    with Project(server, "checkpoint") as project:
        client = project.client
        dataset = client.add_dataset(samples.save(folder, samples.blobs()))
        trained = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
        return client.download(trained, folder / "model.safetensors")


@pytest.fixture
def model(client, dataset, checkpoint):
    """A model with a recipe and no history."""
    return client.add_model(checkpoint, dataset, architecture=samples.MLP, training=samples.RECIPE)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The `bin` folder of an environment outside the checkout, with the built wheel in it."""
    return install_wheel(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="session")
def demo(installed, tmp_path_factory):
    """The wheel's `unlearnd demo --keep`, for the tests of both the wheel and the dashboard."""
    with kept_demo(tmp_path_factory.mktemp("demo"), [installed / "unlearnd"]) as running:
        yield running
    assert running.process.returncode == 0
