"""What promoted audits do to earlier removals, and what lookups and certificates say over time."""

import pytest

from tests.support.witnesses import shown, statement_of, train
from unlearnd.contracts.strategies import PRETRAINED_SCOPE


def removal(owner, model, subject):
    found = owner.outcome_in(model, subject)
    return found["outcome"], found["version"], found["removed_at"]


def test_a_promoted_checkpoint_reopens_earlier_removals_and_their_certificates_stay(owner):
    model = owner.model(owner.dataset())
    request = owner.ask("ada")
    (first,) = owner.certificates(request)

    audit = owner.promote(model, "ben", train({"ada", "cyd"}))

    assert "pending again" in owner.get(f"/jobs/{audit['id']}/report")["reason"]
    assert owner.again(request)["status"] == "done"
    assert shown(owner.head(model)) == {"cyd"}
    newest, oldest = owner.certificates(request)
    assert oldest == first
    assert [each.predicate["models"][0]["head"] for each in (oldest, newest)] == [2, 4]


def test_an_audit_that_attests_keeps_earlier_removals_unless_the_weights_are_known(owner):
    dataset = owner.dataset()
    model = owner.model(dataset)
    with_ada = train({"ada"})
    owner.model(owner.dataset({"ada"}), with_ada)
    request = owner.ask("ada")

    refused = owner.promote(model, "ben", with_ada, attest=owner.now())
    accepted = owner.promote(model, "ben", train({"cyd"}), attest=owner.now())

    assert "`attest`" in refused["error"]
    assert accepted["version"] == owner.get(f"/models/{model}")["head"] == 3
    assert owner.outcome_in(model, "ada")["vouched_by"] is not None
    assert len(owner.certificates(request)) == 1


def test_a_promoted_checkpoint_has_the_ancestors_of_its_model(owner):
    weights = train({"ada"})
    first = owner.model(owner.dataset({"ada"}), weights)
    model = owner.model(owner.dataset({"ben"}), weights, replaces=first)

    assert owner.promote(model, "ben", train((), weights))["version"] == 2

    assert owner.ask("ada")["status"] == "done"
    assert shown(owner.head(model)) == set()


def test_weights_that_the_service_trained_on_someone_are_not_promoted_for_them(owner):
    dataset = owner.dataset()
    trained = owner.model(dataset)
    model = owner.model(dataset, train())

    refused = owner.promote(model, "p0", owner.head(trained))  # too common for an audit to see

    assert f"version 1 of {trained}, which was trained on" in (
        refused["error"] or refused["verdict"]
    )


@pytest.mark.parametrize("pretrained", [False, True])
def test_both_kinds_of_certificate_leave_out_pretrained_weights(owner, pretrained):
    owner.model(owner.dataset(), init=train(()) if pretrained else None)

    request = owner.ask("ada")

    of_the_job = statement_of(owner.get(f"/jobs/{request['jobs'][0]}/certificate"))
    for signed in (of_the_job, *owner.certificates(request)):
        assert signed.predicate["guarantee"] == "exact"
        assert signed.predicate["scope"] == (PRETRAINED_SCOPE if pretrained else None)


def test_a_copy_of_weights_with_a_pretrained_start_has_their_scope(owner):
    dataset = owner.dataset()
    original = owner.model(dataset, init=train(()))
    owner.ask("ada")
    owner.model(dataset, owner.head(original), training=None, replaces=original)

    (signed,) = owner.certificates(owner.ask("ada"))

    assert signed.predicate["scope"] == PRETRAINED_SCOPE


@pytest.mark.parametrize("came_by", ["rows", "init", "copy"])
def test_a_removal_keeps_its_first_date_and_version(owner, came_by):
    model = owner.model(owner.dataset())
    if came_by != "rows":
        sent = {"init" if came_by == "init" else "weights": owner.head(model)}
        model = owner.model(owner.dataset({"ben", "cyd"}), **sent, replaces=model)
    owner.ask("ada")
    first = removal(owner, model, "ada")
    assert first[:2] == ("removed", 2)

    for subject, purge in (("ben", False), ("ada", False), ("ada", True), ("cyd", True)):
        assert owner.ask(subject, purge=purge)["status"] == "done"
        assert removal(owner, model, "ada") == first


def test_the_same_id_in_another_population_is_another_person(owner):
    theirs = owner.model(owner.dataset(population="staff"))
    owner.ask("ben", population="staff")
    ours = owner.model(owner.dataset(seed=1), init=owner.head(theirs))

    request = owner.ask("ada", population="people", purge=True)

    assert (request["status"], [each["model"] for each in request["models"]]) == ("done", [ours])
    versions = owner.get(f"/models/{theirs}/versions")["items"]
    assert [version["purged"] for version in versions] == [False, False]
    assert shown(owner.head(theirs)) == {"ada", "cyd"}
