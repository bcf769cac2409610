"""Takes a model from MLflow's registry, and registers each new head there with its certificate.

It makes its own data, registry and service, and needs `mlflow-skinny` and `standardwebhooks`.
"""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads it on import
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"

import queue
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import torch
from standardwebhooks import Webhook
from torch import nn

from unlearnd.client import Client
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement, read_certificate

NAME, CHAMPION = "churn", "models:/churn@champion"
FEATURES = ["visits", "spending"]
RECIPE = {"optimizer": "adam", "lr": 0.05, "epochs": 60, "batch_size": 1024}


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(len(FEATURES), 8), nn.ReLU(), nn.Linear(8, 2))


def register(net: nn.Module, files: list[Path], tags: dict[str, str]) -> str:
    """Registers a network as the champion, with these files beside it. Gives its version."""
    with mlflow.start_run():
        logged = mlflow.pytorch.log_model(
            net.eval(),
            name=NAME,
            # MLflow stores the example, so it must be nobody's row.
            input_example=np.zeros((2, len(FEATURES)), np.float32),
            extra_files=list(map(str, files)),
            pip_requirements=["torch"],
        )
    version = mlflow.register_model(logged.model_uri, NAME, tags=tags).version
    mlflow.MlflowClient().set_registered_model_alias(NAME, "champion", version)
    return version


def register_head(client: Client, model_id: str) -> str | None:
    """Registers a model's head, unless the registry has it: an event may come more than once."""
    model, registry = client.model(model_id), mlflow.MlflowClient()
    head = model.versions[-1]
    champion = registry.get_model_version_by_alias(NAME, "champion")
    if head.version == 1 or champion.tags.get("unlearnd.sha256") == head.sha256:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        weights = client.download(model, Path(scratch, "certified.pt"))
        certificate = Path(scratch, "certificate.json")
        certificate.write_text(client.certificate(head.job).model_dump_json())
        verify(client, certificate, weights)  # fails if a newer head came meanwhile
        net = network()
        net.load_state_dict(torch.load(weights))
        tags = {"unlearnd.model": model.id, "unlearnd.sha256": head.sha256}
        version = register(net, [weights, certificate], tags)
    registry.set_model_version_tag(NAME, champion.version, "unlearnd.superseded_by", version)
    return version


def verify(client: Client, certificate: Path, weights: Path) -> Statement:
    keys = envelope.keys_in(client.public_key().encode())
    statement = Statement.verified(read_certificate(certificate), keys)
    statement.check_checkpoint(weights)
    return statement


class Receiver(BaseHTTPRequestHandler):
    """Answers only once the head is registered. After an error, the service calls again."""

    client: Client
    webhook: Webhook
    registered: queue.Queue = queue.Queue()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        event = self.webhook.verify(body, dict(self.headers))
        if version := register_head(self.client, event["data"]["id"]):
            self.registered.put(version)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def train_and_register() -> pd.DataFrame:
    """The team's own pipeline, which knows nothing of unlearnd. Gives its table."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(600, 2)), columns=FEATURES)
    table["left"] = (table.sum(axis=1) > random.normal(0, 0.5, len(table))).astype(int)
    table["customer"] = 1000 + table.index // 3
    table["part"] = np.where(table["customer"] % 4 == 0, "test", "train")
    rows = table[table["part"] == "train"]
    x, y = torch.tensor(rows[FEATURES].to_numpy()).float(), torch.tensor(rows["left"].to_numpy())
    net = network()
    optimizer = torch.optim.Adam(net.parameters(), RECIPE["lr"])
    for _ in range(RECIPE["epochs"]):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()
    register(net, [], {})
    return table


def main(client: Client, folder: Path, url: str) -> None:
    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment(NAME, (folder / "runs").as_uri()))
    table = train_and_register()

    Receiver.client = client
    Receiver.webhook = Webhook(client.add_webhook(url, ["model.updated"]).secret)
    net = network()
    net.load_state_dict(mlflow.pytorch.load_model(CHAMPION).state_dict())
    dataset = client.add_dataset(table, label="left", subject="customer", split="part")
    client.add_model(net, dataset, name=NAME, input={"columns": FEATURES}, training=RECIPE)

    for customer in (1001, 1002):
        request = client.wait_for_request(client.add_request(customer, purge=True))
        version = Receiver.registered.get(timeout=120)
        print(f"{customer}: {request.status}, and version {version} is the champion")

    # Whoever deploys the champion can check it from the registry's own files.
    files = Path(mlflow.artifacts.download_artifacts(CHAMPION, dst_path=str(folder / "deployed")))
    weights = files / "extra_files/certified.pt"
    statement = verify(client, files / "extra_files/certificate.json", weights)
    served = mlflow.pytorch.load_model(CHAMPION).state_dict()
    torch.testing.assert_close(dict(served), dict(torch.load(weights)), rtol=0, atol=0)
    print(f"The champion has the certified weights ({statement.predicate['guarantee']}).")
    for old in mlflow.MlflowClient().search_model_versions(f"name = '{NAME}'"):
        if "unlearnd.superseded_by" in old.tags:
            print(f"Version {old.version} still holds someone who has left.")


if __name__ == "__main__":
    torch.manual_seed(0)
    with (
        HTTPServer(("127.0.0.1", 0), Receiver) as receiver,
        tempfile.TemporaryDirectory() as scratch,
        Client.local(webhook_hosts="127.0.0.1") as own,
    ):
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        main(own, Path(scratch), f"http://127.0.0.1:{receiver.server_port}/")
