"""Judges whether a model has forgotten a set of rows."""

from unlearnd.engine.audit.auditor import Auditor
from unlearnd.engine.audit.context import UtilityReference
from unlearnd.engine.audit.suite import CheckSuite

__all__ = ["Auditor", "CheckSuite", "UtilityReference"]
