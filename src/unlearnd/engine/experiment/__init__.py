"""Compares methods and settings over repeats, by the protocol of Jutglar Puig (2025)."""

from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.retraining import retrain_each, short_retraining
from unlearnd.engine.experiment.summary import (
    Rival,
    SettingRuns,
    choose,
    conclude,
    rivals_of,
    summarise,
    to_run_again,
)
from unlearnd.engine.experiment.trials import Trials

__all__ = [
    "MeasuredRun",
    "Rival",
    "SettingRuns",
    "Trials",
    "choose",
    "conclude",
    "retrain_each",
    "rivals_of",
    "short_retraining",
    "summarise",
    "to_run_again",
]
