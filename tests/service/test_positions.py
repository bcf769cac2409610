"""Where ids are mere positions, a follower must not lose the rows of whoever stands there now."""

import numpy as np

from tests.support import samples
from tests.support.in_process import InProcess
from unlearnd.data.dataset import PreparedDataset


def test_a_purge_takes_the_right_rows_from_followers_in_any_order(tmp_path, monkeypatch):
    service, arrays = InProcess(tmp_path, monkeypatch), samples.blobs(train=80, test=40)
    arrays["subject_train"][40:] = ""
    arrays["x_train"][54] = arrays["x_train"][50]  # someone else's copy of a forgotten row
    first = service.add_dataset(arrays)
    model = service.add_model(first, samples.RECIPE | {"epochs": 3})
    where = {"where": f"x0 == {arrays['x_train'][:, 0].max().item()!r}"}
    forgotten = {4, 5, 6, 7, 9, 50, int(arrays["x_train"][:, 0].argmax())}
    for rule in ({"subjects": ["p1"]}, {"ids": [9, 50]}, where):
        service.run("/unlearn", model=model, forget=rule, algorithm={"name": "retrain"})
    cuts = [
        (list(range(80)), forgotten),
        (np.random.default_rng(0).permutation(80).tolist(), forgotten | {54}),
        ([n for n in range(80) if n not in forgotten | {54}], set()),
    ]
    followers = [
        service.add_dataset(
            {k: v[rows] if k.endswith("train") else v for k, v in arrays.items()}, follows=first
        )
        for rows, _ in cuts
    ]

    purge = service.run(f"/models/{model}/purge")

    for follower, (rows, gone) in zip(followers, cuts, strict=True):
        stay = [n for n in rows if n not in gone]
        assert service.http.get(f"/datasets/{follower}").json()["rows"]["train"] == len(stay)
        if gone:
            left = PreparedDataset(tmp_path / f"service/store/jobs/{purge['id']}/1/{follower}/data")
            assert np.array_equal(left.inputs[left.train], arrays["x_train"][stay])
    again = service.run(f"/models/{model}/purge")
    assert service.http.get(f"/jobs/{again['id']}/report").json()["destroyed"]["datasets"] == []
