"""The service trains a model on a hospital's table. Then 500 patients withdraw their consent."""

import csv
import gzip
import random

from common import connect, folders, follow

data, output = folders(__doc__)
table = data / "diabetic_data.csv.gz"
with gzip.open(table, "rt", newline="") as file:
    patients = sorted({visit["patient_nbr"] for visit in csv.DictReader(file)})
withdrawn = {"subjects": random.Random(0).sample(patients, 500)}
codes = ("admission_type_id", "discharge_disposition_id", "admission_source_id")

with connect() as client:
    visits = client.add_dataset(
        table,
        label="readmitted",
        id="encounter_id",
        subject="patient_nbr",
        types=dict.fromkeys(codes, "category"),  # they look like numbers
        holdout=True,
    )
    print(visits.rows, *visits.warnings, sep="\n")
    model = client.add_model(
        None,
        visits,
        architecture={"name": "mlp", "hidden": [128, 64], "dropout": 0.2},
        training={"epochs": 8, "batch_size": 256, "lr": 0.001, "schedule": "cosine"},
    )
    print(model.accuracy)

    print(client.preview(model, withdrawn))
    job = client.unlearn(model, withdrawn, reference="consent-withdrawals")
    follow(client, job)
    print(client.download(job, output / "readmission.safetensors"))
