"""Compares methods and settings over repeats, by the protocol of Jutglar Puig (2025)."""

from unlearnd.engine.experiment.measuring import Measured
from unlearnd.engine.experiment.retraining import retrain_each
from unlearnd.engine.experiment.summary import Record, choose, conclude, summarise, to_run_again
from unlearnd.engine.experiment.trials import Trials

__all__ = [
    "Measured",
    "Record",
    "Trials",
    "choose",
    "conclude",
    "retrain_each",
    "summarise",
    "to_run_again",
]
