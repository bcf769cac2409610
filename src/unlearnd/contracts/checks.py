"""Declares every check. The engine, `auto` and the report's page all read this table.

A stored report names its checks, so an entry stays for as long as such a report may exist.
"""

import math
from dataclasses import dataclass
from typing import Literal

from unlearnd.contracts.base import Policy

Category = Literal["utility", "forgetting", "recovery", "region", "earlier"]
"""What a check covers.

That is the model's utility, this request's forget rows, what an attack on the weights recovers of
them, the held-out rows that they are compared with, or the rows of earlier requests.
"""


@dataclass(frozen=True)
class CheckSpec:
    """The declaration of a check: its category, policy and range of values."""

    category: Category
    question: str
    """The check in lay terms. A check that passes answers it with yes."""
    policy: Policy = "outputs"
    """The least strict policy that runs it."""
    open_side: Literal["below", "above"] | None = None
    """The side of its range on which no value fails."""
    limits: tuple[float, float] = (0.0, 1.0)
    """The values that its measure can take."""


TAIL = "_tail"
"""Ends the name of an attack's second check, which reads the lowest scores."""
EXTRACTION = "_extraction"
"""The same for a language model, where it reads how much of each row is recited."""

CHECKS: dict[str, CheckSpec] = {
    "utility": CheckSpec(
        "utility", "Is the model still accurate on the data that stays?", open_side="above"
    ),
    "utility_worst_class": CheckSpec(
        "utility", "Is it still accurate in every class that stays?", open_side="above"
    ),
    "utility_since_training": CheckSpec(
        "utility", "Has its accuracy held over all deletions so far?", open_side="above"
    ),
    "utility_ranking": CheckSpec(
        "utility", "Does it still rank the rows that stay as well?", open_side="above"
    ),
    "utility_metric": CheckSpec(
        "utility", "Does it still do as well by its owner's metric?", open_side="above"
    ),
    "utility_log_loss": CheckSpec(
        "utility", "Are its probabilities still as good?", open_side="below", limits=(0.0, math.inf)
    ),
    "utility_rmse": CheckSpec(
        "utility", "Are its predictions still as close?", open_side="below", limits=(0.0, math.inf)
    ),
    "utility_mae": CheckSpec(
        "utility",
        "Does it still do as well by its owner's metric?",
        open_side="below",
        limits=(0.0, math.inf),
    ),
    "utility_worst_label": CheckSpec(
        "utility", "Does it still find every label as well?", open_side="above"
    ),
    "utility_worst_output": CheckSpec(
        "utility",
        "Is every number that it predicts still as close?",
        open_side="below",
        limits=(0.0, math.inf),
    ),
    "utility_recall": CheckSpec(
        "utility", "Does it still know the texts that stay?", open_side="above"
    ),
    "utility_reported": CheckSpec(
        "utility",
        "Does it still do as well by its trainer's own measure?",
        open_side="above",
        limits=(-math.inf, math.inf),
    ),
    "weights_changed": CheckSpec("forgetting", "Did the weights change at all?"),
    "removed_classes": CheckSpec(
        "forgetting", "Has it stopped recognising the removed classes?", open_side="below"
    ),
    "forget_accuracy": CheckSpec(
        "forgetting", "Is it right about these rows as often as about rows it never saw?"
    ),
    "forget_accuracy_as_baselines": CheckSpec(
        "forgetting", "Is it right about them as often as a retrained model is?"
    ),
    "forget_extraction": CheckSpec(
        "forgetting", "Does it recite no more of these texts than of texts it never saw?"
    ),
    "forget_recall": CheckSpec(
        "forgetting", "Does it predict their words as often as those of texts it never saw?"
    ),
    "forget_likelihood": CheckSpec(
        "forgetting",
        "Are they as likely to it as texts it never saw?",
        limits=(-math.inf, math.inf),
    ),
    "recited_passage": CheckSpec(
        "forgetting",
        "Is there no single passage, such as a number, that it still recites?",
        open_side="below",
        limits=(0.0, math.inf),
    ),
    "sampled_completions": CheckSpec(
        "forgetting", "Do these texts stay away when its answers are drawn at random?"
    ),
    "region_accuracy": CheckSpec(
        "region", "Has it kept what other rows taught it about cases like these?", open_side="above"
    ),
    "held_out_alike": CheckSpec(
        "region", "Are the held-out rows like these rows to a model that saw neither?"
    ),
    "membership_entropy": CheckSpec(
        "forgetting", "Is it as sure of these rows as of rows it never saw?"
    ),
    "membership_loss": CheckSpec(
        "forgetting", "Are its errors on these rows like those on rows it never saw?"
    ),
    "membership_zlib": CheckSpec("forgetting", "Is that so too for texts of equal complexity?"),
    "membership_min_k": CheckSpec(
        "forgetting", "Do their rarest words surprise it as in texts it never saw?"
    ),
    "membership_min_k_plus": CheckSpec(
        "forgetting", "Is that so too, given how sure it is at each word?"
    ),
    "membership_reference": CheckSpec(
        "forgetting", "Is it no more at home in them than a model that never saw them?"
    ),
    "membership_calibrated": CheckSpec(
        "forgetting", "Do even the most unusual of the rows look like ones it never saw?"
    ),
    "membership_low_false_positives": CheckSpec(
        "forgetting", "Does a cautious attacker fail to single the rows out?"
    ),
    "attack_confidence": CheckSpec(
        "recovery", "Do its raw scores treat these rows like rows it never saw?", policy="weights"
    ),
    "attack_refit_head": CheckSpec(
        "recovery", "Do the rows stay hidden when its last layer is fitted again?", policy="weights"
    ),
    "attack_refit_earlier": CheckSpec(
        "recovery", "Do they stay hidden when an earlier layer is read out?", policy="weights"
    ),
    "attack_refit_kept": CheckSpec(
        "recovery", "Do they stay hidden in the layers that were kept?", policy="weights"
    ),
    "attack_finetune": CheckSpec(
        "recovery", "Do they stay hidden after training on similar rows?", policy="weights"
    ),
    "attack_finetune_retained": CheckSpec(
        "recovery", "Do they stay hidden after training on the rows that stay?", policy="weights"
    ),
    "attack_rounded": CheckSpec(
        "recovery", "Do they stay hidden when its weights are rounded to 4 bits?", policy="weights"
    ),
    "known_start": CheckSpec(
        "recovery", "Is it known what the model was before it learnt the rows?", policy="weights"
    ),
    "class_recovery": CheckSpec(
        "forgetting",
        "Are the removed classes as hard to bring back as in a retrained model?",
        policy="weights",
        open_side="below",
    ),
    "unused_weights": CheckSpec(
        "forgetting", "Is the file free of old weights that the model never uses?", policy="weights"
    ),
    "feature_probe": CheckSpec(
        "forgetting",
        "Have the removed classes faded from the model's inner workings?",
        policy="weights",
        limits=(-1.0, 1.0),
    ),
    "earlier_classes": CheckSpec(
        "earlier", "Do classes that were removed earlier stay unrecognised?", open_side="below"
    ),
    "earlier_accuracy": CheckSpec(
        "earlier", "Is it still no better on rows that were removed earlier?"
    ),
    "earlier_membership": CheckSpec(
        "earlier", "Do rows that were removed earlier still look like ones it never saw?"
    ),
    "earlier_purged_rows": CheckSpec("earlier", "Do rows that were purged earlier stay forgotten?"),
    # Only in reports of audit version 1.
    "relearning": CheckSpec(
        "forgetting",
        "Are the removed classes harder to teach it again than before?",
        policy="weights",
        limits=(-1.0, 1.0),
    ),
    "feature_membership": CheckSpec(
        "forgetting",
        "Do its inner workings treat these rows like rows it never saw?",
        policy="weights",
    ),
}
CHECKS |= {
    name + end: CheckSpec(
        "recovery",
        spec.question.removesuffix("?") + addition,
        policy="weights",
        limits=(-math.inf, math.inf),
    )
    for name, spec in CHECKS.items()
    if name.startswith("attack_")
    for end, addition in [(TAIL, ", even the hardest of them?"), (EXTRACTION, ", word for word?")]
}
