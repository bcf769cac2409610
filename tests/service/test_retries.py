"""A deletion is sent again for the same rows, and the classes that it removes are named."""

import numpy as np
import pytest

from tests.support import samples
from unlearnd.client import ApiError


@pytest.fixture
def model(client, tmp_path):
    arrays = samples.blobs() | {"classes": np.array(["cat", "dog", "deer", "frog"])}
    dataset = client.add_dataset(samples.save(tmp_path, arrays))
    return client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)


def refusal(call):
    with pytest.raises(ApiError) as raised:
        call()
    return raised.value


def test_a_failed_deletion_is_retried_and_its_class_stays_listed(client, http, model):
    rule = {"classes": ["deer"]}
    preview = client.preview(model, rule)
    assert (preview.removed_classes, preview.binding_rows) == (["deer"], 0)
    assert client.preview(model, {"subjects": ["p1"]}).binding_rows == 4
    failed = client.wait(client.unlearn(model, rule, algorithm=samples.QUICK, reference="DSR-1"))
    explanation = http.get(f"/jobs/{failed.id}/explanation").json()
    assert "The model's answers still give the rows away." in explanation["faults"]
    assert explanation["removed_classes"] == ["deer"]

    again = client.wait(client.retry(failed, policy="exact"))

    report, earlier = client.report(again), client.report(failed)
    assert (again.verdict, again.reference, report.guarantee) == ("passed", "DSR-1", "exact")
    assert report.forget == earlier.forget
    assert client.job(failed).deletion == "applied"
    assert [each.removed_classes for each in client.model(model).versions] == [[], ["deer"]]

    client.wait(client.purge(model))
    assert refusal(lambda: client.retry(again)).code == "not_retryable"
    client.wait(client.unlearn(model, {"subjects": ["p1"]}, policy="exact"))
    assert client.model(model).versions[-1].removed_classes == ["purged-2"]


def test_a_weaker_policy_takes_the_place_of_the_one_that_failed(client, model):
    failed = client.wait(client.unlearn(model, {"classes": ["deer"]}, algorithm=samples.QUICK))
    again = client.wait(client.retry(failed, policy="outputs"))
    assert (client.report(again).policy, again.deletion) == ("outputs", "applied")
    assert client.job(failed).deletion == "withdrawn"


def test_only_a_deletion_that_stands_can_be_retried(client, model):
    rule = {"classes": ["deer"]}
    trial = client.wait(client.unlearn(model, rule, algorithm=samples.QUICK, promote=False))
    running = client.unlearn(model, rule, algorithm=samples.ENDLESS)
    try:
        assert "has not ended" in str(refusal(lambda: client.retry(running)))
    finally:
        client.cancel(running)
    assert "withdrawn" in str(refusal(lambda: client.retry(running)))
    assert "Only a deletion" in str(refusal(lambda: client.retry(trial)))
