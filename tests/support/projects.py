"""A test's own project on a service that tests share."""

import uuid

import httpx

from tests.support.cluster import bearer
from tests.support.seeding import seed_secret
from tests.support.server import clean_environment
from unlearnd.client.admin import AdminClient


class Project:
    """A new project on a running service, with clients that hold its admin key."""

    def __init__(self, service, seed):
        self.url = service.url
        self.name = uuid.uuid4().hex
        self.key = service.client.create_project(self.name)
        seed_secret(service.database, self.name, seed)
        self.client = AdminClient(self.url, self.key.secret)
        self.http = httpx.Client(base_url=self.url, headers=bearer(self.key.secret), timeout=90)

    def environment(self, **settings):
        """The environment in which a command acts on this project."""
        return clean_environment(**{"url": self.url, "api_key": self.key.secret} | settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.http.close()
