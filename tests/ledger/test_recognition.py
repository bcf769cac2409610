"""Known weights are recognised in uploads, and pass on whom they hold."""

import hashlib

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support import samples
from tests.support.witnesses import FORMATS, RECIPE, shown, train
from unlearnd.core.ledger.recognition import has_other_matrix
from unlearnd.data.arrays import TENSOR
from unlearnd.data.content import Content
from unlearnd.engine.models.checkpoints.fingerprints import (
    Fingerprinted,
    fingerprint,
    fingerprint_of_version,
)
from unlearnd.engine.models.checkpoints.stored import StoredWeights, write_weights
from unlearnd.store.artifacts import hollow


def parents(owner, model):
    """Returns the parents of a model's head."""
    head = owner.get(f"/models/{model}")["versions"][-1]
    return [(each["model"], each["version"]) for each in head["parents"]]


def test_a_copy_is_recognised_in_any_format_keys_and_precision(owner):
    original = owner.model(owner.dataset({"ada"}))
    without_ada = owner.dataset(())
    for format in FORMATS:
        copy = owner.model(without_ada, owner.head(original), format=format)
        assert (original, 1) in parents(owner, copy), format
        assert owner.outcome_in(copy, "ada")["outcome"] == "not_requested", format


def test_nothing_is_recognised_across_projects(owner, monkeypatch):
    weights = owner.head(owner.model(owner.dataset({"ada"})))
    owner.ask("ada")
    key = owner.post("/projects", name="another")["secret"]
    monkeypatch.setitem(owner.http.headers, "Authorization", f"Bearer {key}")
    dataset = owner.dataset(())

    assert parents(owner, owner.model(dataset, weights, attest=owner.now())) == []
    assert parents(owner, owner.model(dataset, init=train({"ben"}))) == []
    assert owner.person("ada")["outcome"] == "not_found"


@pytest.mark.parametrize("replayed", [False, True])
def test_a_shared_frozen_backbone_is_no_match_and_one_moved_tensor_is(owner, replayed):
    def on_the_backbone(dataset, init, **options):
        recipe = RECIPE | {"init": owner.upload(init), "frozen": [lowest]}
        return owner.model(dataset, architecture=samples.MLP, training=recipe, **options)

    def with_others(weights, kept):
        drawn = {k: torch.randn(v.shape, generator=random) / 4 for k, v in weights.items()}
        return drawn | {key: weights[key] for key in kept}

    random = torch.Generator().manual_seed(0)
    with_ada = owner.dataset({"ada"})
    without_ada = owner.dataset(())
    layout = owner.head(owner.model(without_ada, architecture=samples.MLP))
    lowest, top = sorted(key.removesuffix(".weight") for key in layout if key.endswith(".weight"))
    model = on_the_backbone(with_ada, with_others(layout, ()))
    if replayed:
        model = on_the_backbone(with_ada, owner.head(model), replaces=model)
        owner.ask("ada")
    head = owner.head(model)

    backbone = with_others(head, {f"{lowest}.weight", f"{lowest}.bias"})
    assert parents(owner, owner.model(without_ada, backbone, architecture=samples.MLP)) == []
    moved = owner.model(without_ada, with_others(head, {f"{top}.weight"}), architecture=samples.MLP)
    assert parents(owner, moved) == [(model, 1 + replayed)]


@pytest.mark.smoke
def test_a_buffer_is_no_match_by_itself(tmp_path):
    tensors = {"positions": torch.arange(16.0), "weight": torch.arange(12.0), "ones": torch.ones(9)}
    safetensors.torch.save_file(tensors, path := tmp_path / "model.safetensors")

    found = np.frombuffer(
        fingerprint_of_version(Content.of(path), [tensors["positions"]], None), TENSOR
    )

    assert sorted(found["size"]) == [0, 12]


@pytest.mark.smoke
def test_a_large_matrix_has_the_digests_of_all_its_values_and_tells_weights_apart(tmp_path):
    def fingerprint_of(**tensors):
        safetensors.torch.save_file(tensors, path := tmp_path / "model.safetensors")
        return fingerprint(path)

    matrix, bias = (
        torch.rand(600, 500, generator=torch.Generator().manual_seed(0)),
        torch.arange(9.0),
    )
    own = fingerprint_of(matrix=matrix, bias=bias)

    rounded = (matrix.to(dtype) for dtype in (torch.float32, torch.float16, torch.bfloat16))
    digests = [hashlib.sha256(t.view(torch.uint8).numpy().tobytes()).digest() for t in rounded]
    expected = [int.from_bytes(digest[:8]) for digest in digests]
    assert expected in np.frombuffer(own, TENSOR)["digests"].tolist()
    assert not has_other_matrix(own, fingerprint_of(other_key=matrix.half(), bias=bias + 1))
    assert not has_other_matrix(own, None)
    matrix[-1, -1] += 1
    assert has_other_matrix(own, fingerprint_of(matrix=matrix, bias=bias))


@pytest.mark.parametrize("is_its_own", [True, False])
def test_a_fingerprint_that_builds_on_an_earlier_one_equals_a_new_one(tmp_path, is_its_own):
    def saved(name, tensors, earlier=None):
        with hollow.Formats(earlier).writing(tmp_path / name) as file:
            write_weights(tensors, file)
        return hollow.content_of(tmp_path / name)

    ramp, table = torch.arange(12.0), torch.arange(16.0)
    kept = {"body": torch.arange(900.0).half(), "twin": ramp + 1, "table": table, "n": ramp.long()}
    signed = torch.cat([-ramp[:1], ramp[1:]])  # it begins with -0
    old = saved("old", kept | {"head": ramp + 1, "sign": ramp, "flat": torch.ones(3)})
    new = saved("new", kept | {"head": ramp + 3, "sign": signed, "flat": ramp[:3] + 5}, old)
    known = fingerprint_of_version(old if is_its_own else saved("other", kept), [table], None)

    built, afresh = (
        fingerprint_of_version(new, [table], given) for given in (Fingerprinted(old, known), None)
    )

    assert StoredWeights(new).shared_with(StoredWeights(old)) == kept.keys()
    assert np.sort(np.frombuffer(built, "V32")).tobytes() == (
        np.sort(np.frombuffer(afresh, "V32")).tobytes()
    )


def test_parents_name_the_init_the_version_before_and_a_replayed_stage(owner):
    dataset = owner.dataset()
    first = owner.model(dataset)
    owner.unlearn_roughly(first, "ben")
    second = owner.model(dataset, init=owner.head(first), replaces=first)
    owner.ask("ada")

    versions = (v for model in (first, second) for v in owner.get(f"/models/{model}")["versions"])
    assert [version["parents"] for version in versions] == [
        [],
        [{"model": first, "version": 1, "replayed": False}],
        [{"model": first, "version": 2, "replayed": False}],
        [{"model": first, "version": 2, "replayed": True}],
    ]


def test_an_attestation_is_refused_for_weights_that_are_known_to_hold_the_person(owner):
    old = train()
    first = owner.model(owner.dataset(), old)
    owner.ask("ada", purge=True)
    owner.http.delete(f"/models/{first}").raise_for_status()
    later = owner.dataset({"ben"})

    for sent in ({"weights": old}, {"weights": train({"ben"}, old), "init": old}):
        refused = owner.try_model(later, **sent, format="float16", attest=owner.now())
        assert refused["status"] == "rejected"
        assert f"version 1 of {first}" in refused["error"]
    accepted = owner.model(later, train({"ben"}, seed=1), attest=owner.now())
    assert owner.outcome_in(accepted, "ada") is None


def test_an_upload_may_be_sent_again_with_the_attestation_that_it_lacked(owner):
    dataset = owner.dataset()
    request = owner.ask("ada")
    as_of = owner.now()
    weights = train({"ben", "cyd"})
    first = owner.model(dataset, weights, training=None)

    second = owner.model(dataset, weights, training=None, attest=as_of, replaces=first)

    assert owner.again(request)["guarantee"] == "attested"
    assert parents(owner, owner.model(dataset, init=weights)) == [(second, 1)]


def test_sending_an_upload_again_hides_neither_its_init_nor_its_other_people(owner):
    dataset = owner.dataset()
    old = train()
    owner.model(dataset, old)
    owner.ask("ada")
    as_of = owner.now()
    warm = train({"ben"}, old)
    owner.model(dataset, warm, init=old)
    with_ben = train({"ben"}, seed=1)
    owner.model(dataset, with_ben)

    assert owner.try_model(dataset, warm, attest=as_of)["status"] == "rejected"
    assert owner.try_model(owner.dataset(()), with_ben, attest=as_of)["status"] == "rejected"


@pytest.mark.parametrize("late", ["init uploaded", "init declared"])
def test_a_copy_inherits_what_is_found_out_later_about_its_original(owner, late):
    start = train({"ada"})
    weights = train((), start)
    later = owner.dataset(())
    original = owner.model(later, weights, init=start if late == "init uploaded" else None)
    copy = owner.model(later, weights)

    owner.model(owner.dataset({"ada"}), start)
    if late == "init declared":
        recipe = RECIPE | {"init": owner.upload(start)}
        owner.http.patch(f"/models/{original}", json={"training": recipe}).raise_for_status()

    assert owner.ask("ada")["status"] == "done"
    assert shown(owner.head(copy)) == set()
