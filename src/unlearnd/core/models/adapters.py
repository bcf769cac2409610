"""Keeps an adapter on its base: the weights that compute are both together."""

from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.lora import Lora
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.trainers import OwnTraining
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.models.strategies import training_of
from unlearnd.store.db.tables import Model


def is_adapter(model: Model) -> bool:
    """Tells whether a model is an adapter. For an upload, that is known once it is ready."""
    has_lora = bool((model.training or {}).get("lora"))
    return has_lora or bool(model.is_ready and model.architecture.get("adapter"))


def base_of(session: Session, model: Model) -> str | None:
    """Returns the id of the file that an adapter runs on, or that a new model may run on."""
    init = training.pretrained_file if (training := training_of(model)) else None
    if init is None or is_adapter(model):
        return init
    return init if not model.is_ready and Ledger(session).file(init).erased is None else None


def on_its_base(training: Recipe | OwnTraining, model: Model) -> Recipe | OwnTraining:
    """Refuses a training that makes another kind of model, and fills in an adapter's `lora`."""
    lora = training.lora if isinstance(training, Recipe) else None
    if lora and model.architecture["name"] != "huggingface":
        raise InvalidInput(
            "`training.lora` is for the architecture `huggingface`. Leave it out.",
            fields=["training.lora"],
        )
    if not model.is_ready:
        return training
    if not is_adapter(model):
        if lora:
            raise InvalidInput(
                "The model is no adapter, so its recipe cannot have `lora`. Add a new model.",
                fields=["training.lora"],
            )
        return training
    earlier = model.training or {}
    if training.init != earlier["init"]:
        raise InvalidInput(
            f"The model is an adapter on {earlier['init']}, so that stays its `training.init`. For "
            "another base, add a new model with `replaces`.",
            fields=["training.init"],
        )
    if not (isinstance(training, Recipe) and earlier.get("lora")):
        return training
    own = Lora.model_validate(earlier["lora"])
    if lora and any(getattr(lora, name) != getattr(own, name) for name in lora.model_fields_set):
        raise InvalidInput(
            "An adapter keeps its `training.lora`. Leave that out, or add a new model.",
            fields=["training.lora"],
        )
    return training.model_copy(update={"lora": own})
