import pytest

from tests.support import backing, samples
from tests.support.cluster import Cluster
from tests.support.projects import Project
from tests.support.seeding import seed_of


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, skip_if_missing, postgres, s3):
    """Two APIs and two workers. The workers never look for a job unless Celery tells them to."""
    folder = tmp_path_factory.mktemp("cluster")
    with skip_if_missing(), backing.Redis() as redis:
        where = (postgres.new_database(), redis.url, s3.new_store(), s3.environment)
        with Cluster(
            folder, *where, temporary=folder, poll_seconds=3600, webhook_hosts="127.0.0.1"
        ) as running:
            running.database.migrate()
            running.apis = [running.add_api(), running.add_api()]
            running.workers = [running.add_worker(), running.add_worker()]
            yield running.ready()


class ClusterProject(Project):
    def __init__(self, api, seed, folder):
        super().__init__(api, seed)
        self.folder = folder

    def furnish(self):
        self.file = self.client.upload(samples.save(self.folder, samples.blobs()))
        self.dataset = self.client.add_dataset(self.file)
        self.model = self.add_model()
        return self

    def add_model(self):
        return self.client.add_model(
            None, self.dataset, architecture=samples.MLP, training=samples.RECIPE
        )


@pytest.fixture(scope="module")
def new_project(cluster, request, tmp_path_factory):
    def create(api=cluster.apis[0]):
        return ClusterProject(api, seed_of(request.node), tmp_path_factory.mktemp("project"))

    return create


@pytest.fixture(scope="module")
def project(new_project):
    return new_project().furnish()
