"""Draws an owner's history, and holds all that the service says against what the weights show.

The owner is honest, except about weights that the service has seen before. Nothing here reads the
ledger: the truth comes from the weights, and the excuses for an unfinished request from what the
owner did.

In a third of the histories one witness is of a second population, and has another witness's id.
In a quarter, most models have a trainer in place of a recipe.
"""

import hashlib
import random
import re
from collections import Counter
from dataclasses import dataclass

from tests.support import samples
from tests.support.witnesses import (
    FORMATS,
    NETWORK,
    RECIPE,
    TRAINER,
    WITNESSES,
    read,
    shown,
    statement_of,
    train,
)

_ODDS = {
    "add_dataset": 2,
    "train": 1,
    "upload_new": 2,
    "upload_copy": 3,
    "warm_start": 3,
    "warm_start_outside": 3,
    "register_an_init_late": 1,
    "promote_audit": 3,
    "request": 6,
    "unlearn": 2,
    "withdraw": 2,
    "purge_model": 1,
    "add_recipe": 1,
    "delete_model": 2,
    "delete_dataset": 3,
}
_ENDED = ("job_failed", "job_cancelled")
_FAIR_REFUSALS = re.compile(
    r"`attest`|`training\.init`|purge is blocked|which was trained on|no audit can meet it"
)


class Untrue(AssertionError):
    """The service said something that the weights contradict."""


class Stuck(AssertionError):
    """A request could end as done, and does not."""


@dataclass
class Model:
    id: str
    dataset: str
    has_recipe: bool
    began_from: "Model | None"
    """The model whose weights are its `init`."""
    lacks: set
    """The people whom nothing that the service was told puts into the head."""
    state: str = "in use"
    head: dict | None = None

    @property
    def shows(self):
        return shown(self.head)

    @property
    def has_broken_chain(self):
        ancestor = self.began_from
        return bool(ancestor) and (
            ancestor.state == "deleted" or not ancestor.has_recipe or ancestor.has_broken_chain
        )


@dataclass
class Known:
    """Weights that the service has had, and the first model that had them."""

    weights: dict
    model: Model


class History:
    def __init__(self, service, seed):
        service.reset()
        self.service = service
        self.seed = seed
        self.random = random.Random(seed)
        self.log = []
        self.counts = Counter()
        self.population = dict.fromkeys(WITNESSES, "people")  # of each witness and each dataset
        self.ids = dict(zip(WITNESSES, WITNESSES, strict=True))
        if seed % 3 == 2:
            self.population["cyd"], self.ids["cyd"] = "staff", "ada"
        self.datasets = {}  # the witnesses of each, with those who were purged since
        self.deleted_datasets = set()
        self.models = []
        self.known = {}  # by the SHA-256 of the version
        self.checkpoints = {}  # the weights of each by its SHA-256, though a purge destroys it
        self.stored = {}  # whom each file in the store shows
        self.uploads = {}  # whom each file shows, unless the service refused what it was sent for
        self.requests = {}  # the subject of each
        self.last_seen = {}
        self.certified = Counter()
        self.approximated = set()  # people of whom `removed` may rest on a measurement
        self.named = set()  # people whom a request, a deletion or an audit has named

    def run(self, steps, kinds=tuple(_ODDS)):
        """Takes this many steps of these kinds, and returns counts of what happened."""
        first = ["add_dataset", self._pick(["train", "upload_new"])]
        try:
            while self.counts["steps"] < steps:
                drawn = self.random.choices(kinds, [_ODDS[kind] for kind in kinds])
                self.log.append(step := (first or drawn).pop(0))
                try:
                    getattr(self, step)()
                except _NothingToDrawFrom:
                    self.log.pop()
                    continue
                self.counts.update(["steps", step])
                self.check()
        except Exception as error:
            error.add_note("\n  ".join([f"The history with the seed {self.seed}:", *self.log]))
            raise
        return self.counts

    # What the owner does

    def add_dataset(self):
        population = self.population[self._pick(WITNESSES)]
        odds = 0.6 if self.datasets else 0.9
        people = {name for name in self._witnesses(population) if self._chance(odds)}
        id = self.service.dataset(people, len(self.datasets), population, self.ids)
        self.datasets[id] = people
        self.population[id] = population
        self._note(id, population, sorted(people))

    def train(self):
        model = self._add_model(self._dataset())
        if model and (lost := self.datasets[model.dataset] - self.named - model.shows):
            raise Untrue(f"{model.id} was trained without {lost}, whom nobody has named")

    def upload_new(self):
        dataset = self._dataset()
        without, attest = self._exclusion_check(dataset)
        weights = self._train(self.datasets[dataset] - without)
        lacks = set(WITNESSES) - (self.datasets[dataset] - without)
        self._add_model(dataset, weights, attest=attest, lacks=lacks)

    def upload_copy(self):
        copied = self._known()
        dataset = self._dataset()
        attest = self._exclusion_check(dataset, start=copied.weights)[1]
        self._add_model(dataset, copied.weights, attest=attest, original=copied.model)

    def warm_start(self):
        self._add_model(self._dataset(), start=self._known())

    def warm_start_outside(self):
        dataset = self._dataset()
        start = self._known()
        without, attest = self._exclusion_check(dataset, start=start.weights)
        weights = self._train(self.datasets[dataset] - without, start.weights)
        self._add_model(dataset, weights, start, attest)

    def register_an_init_late(self):
        """The service takes an `init` for pretrained, until it is uploaded as a model too."""
        dataset = self._dataset()
        weights = self._train(self.datasets[dataset])
        child = self._add_model(self._dataset(), start=Known(weights, None))
        if self._chance(0.3):
            self._add_model(child.dataset, child.head, original=child)
        for request in self._requests():  # what is signed so far leaves the `init` out of scope
            self.certified[request["id"]] = len(self.service.certificates(request))
        # Nothing shows that two roundings, to float16 and to bfloat16, come from the same values.
        child.began_from = self._add_model(dataset, weights, formats=["pt", "wrapped"])

    def promote_audit(self):
        model = self._model("in use")
        subject = self._pick(sorted(self.datasets[model.dataset]))
        without, attest = self._exclusion_check(model.dataset)
        head = model.head
        source = self._pick(["retrained", "retrained", "fine-tuned", "known"])
        known = self._known()
        if source == "known":
            weights = known.weights
            attest = self._exclusion_check(model.dataset, start=weights)[1]
        else:
            start = head if source == "fine-tuned" else None
            if start and shown(start) & (without | {subject}):
                raise _NothingToDrawFrom
            weights = self._train(self.datasets[model.dataset] - without - {subject}, start)
        self._note(model.id, subject, source, sorted(shown(weights)), attest=bool(attest))
        audited = {subject, *self._pending_in(model)}
        self.approximated |= shown(weights) & audited
        file = self.service.upload(weights)
        body = {"model": model.id, "forget": self._naming(subject), "checkpoint": file}
        job = self._send("/audits", **body, promote=True, attest=attest, policy="outputs")
        if job and job["version"]:
            self.uploads[file] = shown(weights)
            self.counts["promotions"] += 1
            model.lacks = set()
            versions = self.service.get(f"/models/{model.id}")["versions"][: job["version"]]
            self._remember(model, versions, known.model if source == "known" else None)

    def request(self):
        subject = self._pick([name for name in WITNESSES if self._is_known(name)])
        purge = self._chance(0.4)
        body = {"population": self.population[subject], "policy": "exact", "purge": purge}
        request = self.service.post("/requests", **self._naming(subject), **body)
        self.requests[request["id"]] = subject
        self._note(request["id"], subject, purge=purge)
        if self._chance(0.1):
            self._note("withdrawn at once")
            self.service.post(f"/requests/{request['id']}/cancel")
        elif self._chance(0.2):
            self.request()

    def unlearn(self):
        model = self._model("in use")
        subject = self._pick(sorted(self.datasets[model.dataset]))
        is_exact = self._chance(0.6)
        options = {"policy": "exact"} if is_exact else {"algorithm": samples.QUICK}
        self._note(model.id, subject, exact=is_exact)
        if not is_exact:
            self.approximated |= {subject, *self._pending_in(model)}
        job = self._send("/unlearn", model=model.id, forget=self._naming(subject), **options)
        if is_exact and job and job["status"] == "succeeded":
            signed = statement_of(self.service.get(f"/jobs/{job['id']}/certificate"))
            if subject in shown(self.checkpoints[signed.checkpoints["model.safetensors"]]):
                raise Untrue(f"{job['id']} is signed, and its checkpoint shows {subject}")

    def withdraw(self):
        stuck = [r["id"] for r in self._requests() if r["status"] == "needs_attention"]
        self._note(id := self._pick(stuck))
        self.service.post(f"/requests/{id}/cancel")

    def purge_model(self):
        self._note(id := self._model("in use").id)
        self._send(f"/models/{id}/purge", accept_inconclusive=self._chance(0.5))

    def add_recipe(self):
        model = self._pick([m for m in self.models if m.state != "deleted" and not m.has_recipe])
        self._note(model.id)
        self.service.http.patch(
            f"/models/{model.id}", json={"training": self._training()}
        ).raise_for_status()
        model.has_recipe = True

    def delete_model(self):
        model = self._model("in use", "retired")
        self._note(model.id)
        self.service.http.delete(f"/models/{model.id}").raise_for_status()
        model.state = "deleted"

    def delete_dataset(self):
        in_use = {model.dataset for model in self.models if model.state != "deleted"}
        id = self._pick([d for d in self.datasets if d not in in_use | self.deleted_datasets])
        self._note(id)
        self.service.http.delete(f"/datasets/{id}").raise_for_status()
        self.deleted_datasets.add(id)

    # What must hold after each step

    def check(self):
        self._work()
        requests = self._requests()
        if failed := [r for r in requests if any(a["code"] in _ENDED for a in r["attention"])]:
            for request in failed:  # the cause may be gone, and then the owner is told to retry
                self.service.http.post(f"/requests/{request['id']}/retry", json={})
            self.counts["retries"] += len(failed)
            self._work()
            requests = self._requests()
        in_use = [model for model in self.models if model.state == "in use"]
        versions = {m["id"]: m["versions"] for m in self.service.get("/models")["items"]}
        for model in in_use:
            self._remember(model, versions[model.id])
        for subject in WITNESSES:
            self._check_lookup(subject, [model for model in in_use if subject in model.shows])
        for request in requests:
            self._check_status(request, in_use)
            if request != self.last_seen.get(request["id"]):
                self._check_certificates(request)
            self.last_seen[request["id"]] = request

    def _check_lookup(self, subject, holders):
        if not holders:
            return
        found = self._look_up(subject)
        entries = {entry["model"]: entry for entry in found["models"]}
        is_measured = subject in self.approximated
        allowed = {"not_requested", "partly_removed"}
        allowed |= {"pending"} if subject in self.named else set()
        allowed |= {"removed", "unverified"} if is_measured else set()
        for model in holders:
            entry = entries.get(model.id, {"outcome": "nothing"})
            if entry["outcome"] not in allowed or entry["policy_met"] == "exact":
                raise Untrue(f"{model.id} shows {subject}, and the lookup says {entry}")
        if found["outcome"] not in allowed:
            raise Untrue(f"A model shows {subject}, and the lookup says {found['outcome']}")

    def _check_status(self, request, in_use):
        subject = self.requests[request["id"]]
        self.counts[f"checked as {request['status']}"] += 1
        if request["status"] == "done":
            if holders := [model.id for model in in_use if subject in model.shows]:
                raise Untrue(f"{request['id']} is done, and {holders} show {subject}")
            if request["guarantee"] == "empirical":
                raise Untrue(f"{request['id']} asked for `exact`, and is done with less")
        elif request["status"] == "open":
            raise Stuck(f"{request['id']} is open, and no job is left")
        without_recipe = [m.id for m in in_use if not m.has_recipe and subject not in m.lacks]
        for each in request["attention"]:
            is_excused = {
                "nobody_matched": not any(subject in had for had in self.datasets.values()),
                "no_recipe": each["model"] in without_recipe,
                "rows_purged": each["model"] in without_recipe,
                "inherited": without_recipe or any(model.has_broken_chain for model in in_use),
            }
            if not is_excused.get(each["code"]):
                raise Stuck(f"{request['id']} needs attention without cause: {each}")

    def _check_certificates(self, request):
        subject = self.requests[request["id"]]
        signed = self.service.certificates(request)
        new = signed[: len(signed) - self.certified[request["id"]]]
        self.certified[request["id"]] = len(signed)
        self.counts["certificates"] += len(new)
        for name, digest in (item for each in new for item in each.checkpoints.items()):
            if name.endswith("/model.safetensors") and subject in shown(self.checkpoints[digest]):
                raise Untrue(f"{request['id']} is signed for {name}, which shows {subject}")
        if new and request["purge"]:
            self.counts["purges"] += 1
            for path in self.service.stored_files():
                if subject in self._shown_by_file(path):
                    raise Untrue(f"{subject} is purged, and {path} shows them")

    def _shown_by_file(self, path):
        if path.name == "model.safetensors":
            if path not in self.stored:
                weights = read(content := path.read_bytes())
                self.checkpoints[hashlib.sha256(content).hexdigest()] = weights
                self.stored[path] = shown(weights)
            return self.stored[path]
        return next((people for id, people in self.uploads.items() if id in str(path)), set())

    # Means

    def _work(self):
        """Runs every job, and reads each checkpoint before a purge can destroy it."""
        for _ in range(100):
            if not any(map(self.service.supervisor.run_next, ("prepare", "compute"))):
                return
            for path in self.service.stored_files():
                self._shown_by_file(path)
        raise Stuck("The jobs do not end")

    def _send(self, url, **body):
        """Returns the job or the model once it has ended, or None if it is refused at once."""
        reply = self.service.http.post(url, json=body)
        if reply.status_code == 422 and "recipe" in reply.text:
            self._note("refused")
            return None
        assert reply.status_code == 202, reply.text
        self._work()
        ended = self.service.get(reply.headers["Location"])
        self._note("->", ended["id"], ended["status"], ended.get("verdict") or "")
        assert not ended["error"] or _FAIR_REFUSALS.search(ended["error"]), ended["error"]
        return ended

    def _add_model(
        self,
        dataset,
        weights=None,
        start=None,
        attest=None,
        lacks=(),
        original=None,
        formats=FORMATS,
    ):
        format = self._pick(list(formats))
        sent = {"checkpoint": weights, "init": start and start.weights}
        files = {use: self.service.upload(each, format) for use, each in sent.items() if each}
        has_recipe = not weights or bool(start) or self._chance(0.75)
        recipe = self._training() | {"init": files.get("init", "default")} if has_recipe else None
        alike = (m for m in self.models if self.population[m.dataset] == self.population[dataset])
        in_use = [model for model in alike if model.state == "in use"]
        old = self._pick(in_use) if in_use and self._chance(0.4 * len(in_use)) else None
        self._note(
            dataset,
            format,
            **{use: sorted(shown(each)) for use, each in sent.items() if each},
            source=(source := original or (start and start.model)) and source.id,
            recipe=recipe and recipe.get("trainer", True),
            attest=bool(attest),
            replaces=old and old.id,
        )
        body = {"name": "m", "dataset": dataset, "architecture": NETWORK, "training": recipe}
        body |= {"checkpoint": files.get("checkpoint"), "attest": attest}
        added = self._send("/models", **body, replaces=old and old.id)
        if added["status"] != "ready":
            self.counts["refusals"] += 1
            self.service.http.delete(f"/models/{added['id']}").raise_for_status()
            return None
        self.uploads |= {id: shown(sent[use]) for use, id in files.items()}
        model = Model(added["id"], dataset, has_recipe, start and start.model, set(lacks))
        self.models.append(model)
        if old:
            old.state = "retired"
        self._remember(model, added["versions"], original if added["head"] == 1 else None)
        return model

    def _remember(self, model, versions, original=None):
        """Notes a model's head. `original` had it first, if that is an upload of known weights."""
        digest = versions[-1]["sha256"]
        model.head = self.checkpoints[digest]
        self.known.setdefault(digest, Known(model.head, original or model))

    def _exclusion_check(self, dataset, start=None):
        """Returns whom the owner leaves out and the time that they attest, or nobody and None.

        They attest in error only if the service has no measurement that says otherwise.
        """
        population = self.population[dataset]
        own = {self.ids[name]: name for name in self._witnesses(population)}
        found = self.service.post("/exclusions/check", subjects=list(own), population=population)
        excluded = {own[id] for id in found["excluded"]}
        if excluded - self.named:
            raise Untrue(f"{excluded} are excluded, and only {self.named} were named")
        if self._chance(0.5) or (start and shown(start) & excluded & self.approximated):
            return set(), None
        return excluded, found["as_of"]

    def _pending_in(self, model):
        """Returns those whose rows the model's next deletion carries."""
        entries = (
            (name, entry) for name in sorted(self.named) for entry in self._look_up(name)["models"]
        )
        return {name for name, e in entries if (e["model"], e["outcome"]) == (model.id, "pending")}

    def _look_up(self, subject):
        return self.service.person(self.ids[subject], population=self.population[subject])

    def _naming(self, subject):
        self.named.add(subject)
        return {"subjects": [self.ids[subject]]}

    def _witnesses(self, population):
        return [name for name in WITNESSES if self.population[name] == population]

    def _is_known(self, subject):
        """Tells whether the witness's population has had a dataset, so that it can be named."""
        return self.population[subject] in map(self.population.get, self.datasets)

    def _requests(self):
        return self.service.get("/requests")["items"] if self.requests else []

    def _train(self, witnesses, start=None):
        return train(witnesses, start, seed=self.random.getrandbits(32))

    def _training(self):
        by_trainer = self.seed % 4 == 1 and self._chance(0.7)
        self.counts["trainer models"] += by_trainer
        return TRAINER if by_trainer else RECIPE

    def _dataset(self):
        return self._pick([id for id in self.datasets if id not in self.deleted_datasets])

    def _model(self, *states):
        return self._pick([model for model in self.models if model.state in states])

    def _known(self):
        known = list(self.known.values())
        return self._pick(known[-2:] if self._chance(0.5) else known)

    def _pick(self, choices):
        if not choices:
            raise _NothingToDrawFrom
        return self.random.choice(choices)

    def _chance(self, probability):
        return self.random.random() < probability

    def _note(self, *words, **facts):
        said = [*map(str, words), *(f"{name}={value}" for name, value in facts.items())]
        self.log[-1] = " ".join([self.log[-1], *said])


class _NothingToDrawFrom(Exception):
    """The step does not suit the history so far."""
