"""Compares methods and settings over repeats, by the protocol of Jutglar Puig (2025)."""

from unlearnd.engine.experiment.summary import summarise
from unlearnd.engine.experiment.trials import Trials

__all__ = ["Trials", "summarise"]
