"""A model of census rows, read as UCI publishes them, forgets the rows that a rule selects."""

from common import connect, folders, follow

COLUMNS = """
    age workclass fnlwgt education education-num marital-status occupation relationship race sex
    capital-gain capital-loss hours-per-week native-country income
"""

data, output = folders(__doc__)
with connect() as client:
    census = client.add_dataset(
        data / "adult.data",
        test_file=data / "adult.test",
        columns=COLUMNS.split(),
        label="income",
        label_map={"<=50K.": "<=50K", ">50K.": ">50K"},  # the test file ends them in a dot
    )
    print(census.rows, census.classes, *census.warnings, sep="\n")
    model = client.add_model(
        None,
        census,
        architecture={"name": "mlp", "hidden": [64]},
        training={"epochs": 10, "batch_size": 128, "lr": 0.003, "schedule": "cosine"},
    )
    print(model.accuracy)

    job = client.unlearn(model, {"where": '`native-country` in ["Cuba", "Peru"] or age < 18'})
    follow(client, job)
    print(client.download(job, output / "income.safetensors"))
