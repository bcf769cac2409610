"""Stored digests keep the bytes that release c75221a gave them."""

from types import SimpleNamespace

import pytest

from unlearnd.contracts.digested import recipe_text
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import UnlearnRequest
from unlearnd.core.deletions.payloads import UnlearnPayload, payload_of
from unlearnd.core.models import baselines, strategies

ELABORATE = Recipe(
    epochs=9,
    optimizer="sgd",
    lr=1e-5,
    nesterov=True,
    milestones=[2],
    label_smoothing=0.1,
    seconds=4,
    strategy={"name": "sisa", "shards": 2},
)


@pytest.mark.parametrize(
    ("recipe", "of_versions", "of_baselines", "of_states"),
    [
        (
            Recipe(epochs=3),
            "b55d2c6a966dc6bfbfff1ec4d8031c9a3dc927f7c5b6bd97175564f71cb510d8",
            "85748bcc8ba37ad2287259a3fe19da3c9fa9fb04f47962ace6a226ccf2805d44",
            '{"optimizer":"adam","lr":0.001,"epochs":3,"batch_size":64,"schedule":"constant",'
            '"momentum":0.9,"weight_decay":0.0,"patience":null,"augment":[],"init":"default",'
            '"frozen":[]}',
        ),
        (
            ELABORATE,
            "54b4c11bca7c54626cbe51b2806b0375cbe4b1f88968c3f2d6ed911effba6768",
            "557e4c6932e1adbc1d81e794fd6ce62037f80f83e4f7793af597fba7ccd902d3",
            '{"optimizer":"sgd","lr":0.00001,"epochs":9,"batch_size":64,"schedule":"constant",'
            '"milestones":[2],"momentum":0.9,"nesterov":true,"weight_decay":0.0,'
            '"label_smoothing":0.1,"patience":null,"augment":[],"init":"default","frozen":[]}',
        ),
    ],
)
def test_a_recipe(recipe, of_versions, of_baselines, of_states):
    stored = SimpleNamespace(training=recipe.model_dump(mode="json"))
    assert strategies._digest(recipe) == of_versions
    assert baselines.recipe_key(stored) == of_baselines
    assert recipe_text(recipe) == of_states


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        ({"name": "auto"}, "809f8197e3b8281a"),
        ({"name": "finetune"}, "3e05022a51fa4603"),
        ({"name": "finetune", "layers": "head"}, "0de847e32190edbe"),
        ({"name": "regret"}, "0031323d51cb98ee"),
        ({"name": "regret", "freeze_rest": True}, "e346c2ce5ae2281a"),
    ],
)
def test_a_batch_whether_its_job_holds_a_payload_or_a_whole_request(algorithm, key):
    request = UnlearnRequest(model="m", forget={"ids": ["withheld"]}, algorithm=algorithm)
    released = SimpleNamespace(kind="unlearn", request=request.model_dump(mode="json"))
    assert UnlearnPayload.of(request).batch_key().startswith(key)
    assert payload_of(released) == UnlearnPayload.of(request)
