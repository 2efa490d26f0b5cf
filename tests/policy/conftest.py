import pytest

from invar.policy.demos import record_demos
from invar.policy.train import train_policy
from invar.policy.workers import Workers
from tests.policy.tools import ENCODER, settings_of


@pytest.fixture(scope="session")
def workers():
    with Workers(1) as pool:
        yield pool


@pytest.fixture(scope="session")
def demos(tmp_path_factory, workers):
    return record_demos(settings_of("demos"), tmp_path_factory.mktemp("my démos"), workers)


@pytest.fixture(scope="session")
def policy_path(tmp_path_factory, demos, workers):
    path = tmp_path_factory.mktemp("my pölicy")
    train_policy(settings_of("policy"), demos.folder, ENCODER, path, workers)
    return path
