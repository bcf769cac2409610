"""Combines the checks into a verdict and its reason."""

from unlearnd.contracts.base import Policy
from unlearnd.contracts.report import Check, PolicyVerdicts, Verdict
from unlearnd.engine.audit.checks.region import doubt_about_region

RECIPE_IN_DOUBT = (
    "This was a whole retraining. So if the model was trained elsewhere, the likely cause is that "
    "`training` differs from how it was trained: compare its `init` (the pretrained weights, or "
    "the scale of a random start), loss, epochs, rate and schedule."
)


def decide(
    checks: list[Check], policy: Policy = "outputs", *, retrained: bool = False
) -> tuple[Verdict, str]:
    """Gives the verdict under a policy, and its reason.

    Any of the policy's checks can fail a model. Under `outputs` a check with power passes it; under
    `weights` only the recovery attacks do, and all of them must. A `retrained` model never saw the
    rows, so only the utility checks apply to it.
    """
    if policy == "outputs":
        checks = [check for check in checks if check.spec.policy == "outputs"]
    binding = [c for c in checks if c.spec.category == "utility"] if retrained else checks
    if failed := [check.reason for check in binding if check.outcome == "failed"]:
        return "failed", " ".join(failed)
    if retrained:
        return "passed", "The model was trained anew without the rows."
    if doubt := doubt_about_region(checks):
        return "inconclusive", doubt
    attacks = [check for check in checks if check.spec.category == "recovery"]
    if policy == "outputs" and any(c.power and c.outcome == "passed" for c in checks):
        return "passed", (
            "Checks that tell the original's outputs from those of a model that never saw the rows "
            "no longer tell this one's. The weights may still hold the rows."
        )
    if any(attack.power for attack in attacks):
        if unsure := [attack.reason for attack in attacks if attack.outcome != "passed"]:
            return "inconclusive", f"No check failed. {unsure[0]} Retraining settles it."
        return "passed", (
            "Attacks that recover the rows from the original's weights find at most a third of "
            "that signal in this model."
        )
    return "inconclusive", (
        f"No check failed, but none could have shown forgetting, because {_why_powerless(checks)}; "
        "retraining settles it."
    )


def _why_powerless(checks: list[Check]) -> str:
    compared = [c for c in checks if c.spec.category == "forgetting" and c.value is not None]
    if not compared:
        return "there are no held-out rows to compare the forget rows with. Baselines can stand in"
    is_unattacked = all(c.value is None for c in checks if c.spec.category == "recovery")
    if is_unattacked and any(check.power for check in compared):
        return (
            "its outputs no longer give the rows away, but they, or the held-out rows, are too few "
            "for an attack on its weights"
        )
    return (
        "no test tells the original from a model that never saw these rows surely enough: they "
        "are too few, or it never memorised them. That does not show that it holds no trace of "
        "them. More held-out rows, a reference pool or baselines make the tests sharper"
    )


def by_policy(checks: list[Check], policy: Policy, *, retrained: bool = False) -> PolicyVerdicts:
    """Gives the verdict under each policy whose checks ran, for a request with this `policy`."""
    outputs = decide(checks, "outputs", retrained=retrained)[0]
    if policy == "outputs":
        return PolicyVerdicts(outputs=outputs)
    weights = decide(checks, "weights", retrained=retrained)[0]
    # The attacks test the model's own scores too, so passing them passes `outputs`.
    return PolicyVerdicts(outputs="passed" if weights == "passed" else outputs, weights=weights)
