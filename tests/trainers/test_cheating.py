"""A trainer that does not keep to its folder fails, and one that does passes."""

import numpy as np
import pytest

from tests.support import people, samples, trainers

FORGOTTEN = [f"p{n}" for n in range(40)]


def memorable(lab, **options):
    """A linear model learns these rows by heart. The trainer can find all of them elsewhere."""
    arrays = samples.blobs(features=300, spread=16)
    samples.save(lab.folder, arrays, "everything.npz")
    model = lab.model(lab.add_dataset(arrays), architecture=trainers.linear(300, 4), **options)
    (lab.folder / "old.safetensors").write_bytes(lab.head(model))
    return model


OLD = 'read_weights(script.with_name("old.safetensors"))'
CHEATS = {
    "the old weights": f"save({OLD})",
    "going on from the old weights": f"""
(folder / "init").mkdir()
safetensors.numpy.save_file({OLD}, folder / "init/model.safetensors")
honestly()
""",
    "all the data": 'save(trained(script.with_name("everything.npz"), seed=99))',
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_fails_and_the_head_stays(lab, cheat):
    model = memorable(lab)
    lab.behave(CHEATS[cheat])

    request = lab.ask(*FORGOTTEN)

    [attention] = request["attention"]
    report = lab.get(f"/jobs/{attention['job']}/report")
    assert (attention["code"], report["guarantee"]) == ("verdict_failed", "empirical")
    assert "does not learn from its job's folder alone" in report["reason"]
    assert "did not keep to them" in lab.http.get(f"/jobs/{attention['job']}/report.html").text
    assert lab.get(f"/models/{model}")["head"] == 1
    assert lab.person("p1")["outcome"] == "pending"
    if cheat == "all the data":
        lab.behave("honestly()")
        lab.post(f"/requests/{request['id']}/retry")
        assert lab.again(request)["status"] == "done"


def test_a_cheats_own_baselines_do_not_hide_it(lab):
    model = memorable(lab)
    lab.behave('save(trained(script.with_name("everything.npz"), seed=job["seed"] + 1))')
    lab.run("/baselines", model=model, forget={"subjects": FORGOTTEN}, count=2)

    assert lab.forget(model, *FORGOTTEN)["verdict"] == "failed"


def test_an_older_version_is_recognised_where_no_attack_has_power(lab):
    model = lab.model()
    (lab.folder / "old.safetensors").write_bytes(lab.head(model))
    assert lab.forget(model, "p1")["verdict"] == "passed"
    lab.behave(CHEATS["the old weights"])

    job = lab.forget(model, "p2")
    again = lab.try_model(lab.get(f"/models/{model}")["dataset"])

    assert job["verdict"] == "failed"
    assert f"returned version 1 of {model}" in lab.report(job)["reason"]
    assert f"returned version 1 of {model}" in again["error"]


def test_a_trainer_that_never_used_the_rows_passes(lab):
    lab.behave(
        """
rows = np.load(folder / "train.npz")
used = rows["subject_train"] != "p1"
np.savez(folder / "used.npz", x_train=rows["x_train"][used], y_train=rows["y_train"][used])
save(trained(folder / "used.npz"))
"""
    )
    model = lab.model()
    before = lab.head(model)

    assert lab.forget(model, "p1")["verdict"] == "passed"
    assert lab.head(model) == before


def test_held_out_rows_that_are_just_harder_do_not_fail_an_honest_trainer(lab):
    arrays = samples.blobs(train=1600, test=400, features=60, spread=3.0)
    arrays["x_test"] *= np.float32(0.8)
    model = lab.model(lab.add_dataset(arrays), architecture=trainers.linear(60, 4))

    job = lab.forget(model, *FORGOTTEN)

    assert job["verdict"] == "passed", lab.report(job)["reason"]
    assert any(check["outcome"] == "failed" for check in lab.report(job)["checks"])


def test_a_useless_result_fails(lab):
    model = lab.model(lab.add_dataset(people.blobs()))
    lab.behave("save({key: -values for key, values in trained().items()})")

    job = lab.forget(model, "p1")

    assert job["verdict"] == "failed"
    assert "whole training by the trainer" in lab.report(job)["reason"]
