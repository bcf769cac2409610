"""Chooses the code for a recipe's strategy."""

from unlearnd.contracts.strategies import Layered, Recorded, Sisa
from unlearnd.engine.strategies import recorded
from unlearnd.engine.strategies.base import Trained, Training
from unlearnd.engine.strategies.layered import train_layered
from unlearnd.engine.strategies.layered.plan import plan_for
from unlearnd.engine.strategies.sisa import check_settings, train_sisa


def train_by_strategy(training: Training) -> Trained:
    """Trains a model on the rows that stay, with whatever saved states are of use."""
    strategy = training.strategy
    if isinstance(strategy, Layered):
        return train_layered(training, strategy)
    if isinstance(strategy, Recorded):
        return recorded.train_recorded(training, strategy)
    assert isinstance(strategy, Sisa)
    return train_sisa(training, strategy)


def check_strategy(training: Training) -> None:
    """Raises `InvalidInput` if the strategy cannot train this network."""
    strategy = training.strategy
    if isinstance(strategy, Layered):
        plan_for(training, strategy)
    elif isinstance(strategy, Sisa):
        check_settings(training, strategy)
    elif isinstance(strategy, Recorded):
        recorded.check_size(training, training.blank())
