"""Unlearning methods.

Each is a function of the model, the task, its parameters and a step callback. It changes the
model in place and returns its parameters with every default resolved.
"""

import copy
from collections.abc import Callable
from typing import Any

from unlearnd.contracts.methods import ConcreteMethod
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, seeded, unobserved
from unlearnd.engine.methods.amnesiac import amnesiac
from unlearnd.engine.methods.boundary_expand import boundary_expand
from unlearnd.engine.methods.boundary_expand_shrink import boundary_expand_shrink
from unlearnd.engine.methods.boundary_shrink import boundary_shrink
from unlearnd.engine.methods.distill import distill
from unlearnd.engine.methods.fanchuan import fanchuan
from unlearnd.engine.methods.finetune import finetune
from unlearnd.engine.methods.fisher import fisher
from unlearnd.engine.methods.kookmin import kookmin
from unlearnd.engine.methods.negative_gradient import negative_gradient
from unlearnd.engine.methods.neggrad_plus import neggrad_plus
from unlearnd.engine.methods.random_labels import random_labels
from unlearnd.engine.methods.regret import regret
from unlearnd.engine.methods.retrain import retrain
from unlearnd.engine.methods.salun import salun
from unlearnd.engine.methods.scrub import scrub
from unlearnd.engine.methods.seif import seif
from unlearnd.engine.methods.shrink_perturb import shrink_perturb
from unlearnd.engine.methods.ssd import ssd
from unlearnd.engine.task import Task

METHODS: dict[str, Callable[[Classifier, Task, Any, OnStep], ConcreteMethod]] = {
    "retrain": retrain,
    "finetune": finetune,
    "regret": regret,
    "fanchuan": fanchuan,
    "kookmin": kookmin,
    "seif": seif,
    "boundary_shrink": boundary_shrink,
    "boundary_expand": boundary_expand,
    "boundary_expand_shrink": boundary_expand_shrink,
    "negative_gradient": negative_gradient,
    "random_labels": random_labels,
    "amnesiac": amnesiac,
    "fisher": fisher,
    "neggrad_plus": neggrad_plus,
    "scrub": scrub,
    "salun": salun,
    "ssd": ssd,
    "distill": distill,
    "shrink_perturb": shrink_perturb,
}


def apply_method(
    original: Classifier,
    task: Task,
    params: ConcreteMethod,
    seed: int = 0,
    on_step: OnStep = unobserved,
) -> tuple[Classifier, ConcreteMethod]:
    """The unlearned model and the resolved parameters. `original` stays as it is."""
    model = copy.deepcopy(original)
    return model, apply_in_place(model, task, params, seed, on_step)


def apply_in_place(
    model: Classifier,
    task: Task,
    params: ConcreteMethod,
    seed: int = 0,
    on_step: OnStep = unobserved,
) -> ConcreteMethod:
    """For a caller that watches the model while it changes."""
    with seeded(seed):
        resolved = METHODS[params.name](model, task, params, on_step)
    model.eval().zero_grad()
    return resolved
