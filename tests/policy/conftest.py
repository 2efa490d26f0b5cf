import pytest

from invar.policy.demos import Demos, record_demos
from invar.policy.train import train_policy
from tests.policy.tools import ENCODER, InProcessPool, config_of


@pytest.fixture(scope="session")
def workers():
    return InProcessPool(1)


@pytest.fixture(scope="session")
def demos(shared, workers):
    def record(folder):
        record_demos(config_of("demos"), folder, workers)

    return Demos.open(shared("my démos", record))


@pytest.fixture(scope="session")
def policy_path(shared, demos, workers):
    def train(folder):
        train_policy(config_of("policy"), demos.folder, ENCODER, folder, workers)

    return shared("my pölicy", train)
