"""An experiment on two workers, PostgreSQL and S3."""

from tests.support.samples import RECIPE
from tests.support.server import until

RULE = {"classes": [1]}


def test_workers_share_an_experiment_and_its_stacked_baselines(cluster, project):
    client, model = project.client, project.model
    done = client.wait(client.compare(model, RULE, ["finetune"], repeats=1, baselines=3))
    assert client.experiment_report(done).best[0].method == "finetune"

    client.update_model(model, training=RECIPE | {"seconds": 3600})
    endless = client.compare(model, RULE, {"finetune": {"epochs": [10**7]}}, repeats=2, retrained=1)
    running = (
        "SELECT DISTINCT worker FROM jobs WHERE part_of = :job AND status = 'running' "
        "AND request ->> 'work' = 'runs'"
    )
    until(lambda: len(cluster.query(running, job=endless.id)) == 2)
    assert client.cancel(endless).status == "cancelled"
    assert len(list(client.baselines(model))) == 3
