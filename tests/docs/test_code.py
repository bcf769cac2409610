"""The manual's code works as it stands."""

import json
import tomllib
from contextlib import contextmanager

import pytest
import torch
import yaml

from tests.docs import pages
from tests.docs.manual import PAGES, PROGRAMS, blocks
from tests.docs.not_run import NOT_RUN, reason_not_to_run
from tests.docs.reader import Reader
from tests.support.server import Server
from unlearnd.contracts.architectures import Plugin, Preprocessing
from unlearnd.contracts.experiments import ExperimentRequest
from unlearnd.contracts.people import NewRequest
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ModelRequest, UnlearnRequest

BLOCKS = [block for page in PAGES for block in blocks(page)]
CONTRACTS = {
    "api": UnlearnRequest,
    "datasets": Preprocessing,
    "experiments": ExperimentRequest,
    "models": ModelRequest,
    "own-models": Plugin,
    "requests": NewRequest,
    "strategies": Recipe,
    "trainers": ModelRequest,
}
PARSERS = {"toml": tomllib.loads, "yaml": yaml.safe_load}


def programs_of(page):
    return [block for block in blocks(page, *PROGRAMS) if not reason_not_to_run(block)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The pages act as the operator and add webhooks, so they get a service of their own."""
    with Server(tmp_path_factory.mktemp("manual"), webhook_hosts="127.0.0.1") as running:
        yield running


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(programs_of, PAGES)], ids=lambda page: page.stem)
def test_a_pages_programs_run_in_order(page, server, own_project, tmp_path):
    name = page.stem.lower().replace("-", "_")
    assert hasattr(pages, name), f"Write `{name}` in pages.py, or list the code in not_run.py."
    torch.manual_seed(0)
    prepared = contextmanager(getattr(pages, name))
    with Reader(server, own_project, tmp_path) as reader, prepared(reader):
        for block in programs_of(page):
            reader.run(block)
        ended = [reader.client.wait(job) for job in reader.client.jobs()]
        assert [job.error for job in ended if job.status != "succeeded"] == []


@pytest.mark.parametrize("block", [b for b in BLOCKS if b.language not in (*PROGRAMS, "")], ids=str)
def test_every_other_block_is_valid(block):
    if block.language == "json":
        assert CONTRACTS[block.page.stem].model_validate(json.loads(block.code))
    else:
        assert isinstance(PARSERS[block.language](block.code), dict)


def test_every_reason_not_to_run_a_block_is_in_use():
    assert [text for text in NOT_RUN if not any(text in block.code for block in BLOCKS)] == []
