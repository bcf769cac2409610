"""Trainers: commands that the operator names, and that a model may name in place of a recipe."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from unlearnd.contracts.base import Contract, Name, Reply, ResourceId
from unlearnd.contracts.recipe import Recipe

TRAINER_SCOPE = (
    "The guarantee rests on the trainer's command reading nothing else than its job's folder, "
    "and learning only from the training rows there."
)
NO_METRIC = "none"
"""The `metric` of an `opaque` model whose owner names none."""
_MOST_ARGUMENT_BYTES = 2**20


class OwnTraining(Contract):
    """A training by one of the operator's commands, in place of a recipe."""

    trainer: Name
    """One of those that `GET /trainers` lists."""
    arguments: dict[Name, JsonValue] = {}
    """The command finds them in `job.json`. No purge reads them, so keep personal data out."""
    init: ResourceId = "default"
    """The id of the file of weights that training begins from. With `default` there is none."""
    seconds: float | None = Field(default=None, gt=0)
    """How long the training took. The service fills it in when it trains the model."""

    @model_validator(mode="before")
    @classmethod
    def _nothing_of_a_recipe(cls, given: Any) -> Any:
        names = given if isinstance(given, dict) else {}
        if found := [n for n in names if n in Recipe.model_fields and n not in cls.model_fields]:
            raise ValueError(
                f"`{found[0]}` needs a recipe, by which the service itself trains, and a trainer "
                "takes the recipe's place; leave it out, or pass it to the command in `arguments`"
            )
        return given

    @field_validator("arguments")
    @classmethod
    def _small_json(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if len(json.dumps(arguments, allow_nan=False)) > _MOST_ARGUMENT_BYTES:
            raise ValueError(f"takes over {_MOST_ARGUMENT_BYTES} bytes; put data in the dataset")
        return arguments

    @field_validator("init")
    @classmethod
    def _a_file(cls, init: str) -> str:
        if init == "orthogonal":
            raise ValueError("`orthogonal` needs a recipe; a trainer makes its own random start")
        return init

    @property
    def pretrained_file(self) -> str | None:
        """The id of the file of weights, if `init` names one."""
        return None if self.init == "default" else self.init


def read_training(given: Any) -> Recipe | OwnTraining:
    """Validates a model's `training` as the one form that it is meant to have."""
    is_own = "trainer" in given if isinstance(given, dict) else isinstance(given, OwnTraining)
    return (OwnTraining if is_own else Recipe).model_validate(given)


# A tagged union would put its tag into the path of every faulty field.
Training = Annotated[Recipe | OwnTraining, BeforeValidator(read_training)]


class TrainerUsed(Reply):
    """The trainer that made some weights."""

    name: str
    command_sha256: str
    """The digest of its command, as a JSON list without spaces. It does not cover the programs that
    the command names."""


class Trainer(TrainerUsed):
    """A trainer that the project's models may name."""

    workers: int
    """How many running workers have it. Without one, its jobs wait."""
