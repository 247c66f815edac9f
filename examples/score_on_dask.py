"""Scores a large table on a Dask cluster. Without --scheduler, it starts two local workers.

    pip install 'dask[distributed]'
    python examples/score_on_dask.py models/shop shop.csv predictions.parquet

Each worker needs mixmatch_jax, the pictures at the table's paths or URLs, and the model's towers.
"""

import argparse

import pandas as pd
from distributed import Client, LocalCluster

import mixmatch_jax


def scored(rows: pd.DataFrame, model: mixmatch_jax.Classifier) -> pd.DataFrame:
    answers = pd.DataFrame(model.answers(rows), rows.index)
    return rows.join(answers[["prediction", "confidence", "review"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "table", "output"):
        parser.add_argument(name)
    parser.add_argument("--scheduler", help="The address of a running cluster.")
    parser.add_argument("--rows_per_task", type=int, default=512)
    flags = parser.parse_args()

    cluster = flags.scheduler or LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with Client(cluster) as client:
        # A worker loads the towers as it unpickles the model, so that is sent to each only once.
        model = client.scatter(mixmatch_jax.load(flags.model), broadcast=True)
        as_text = {"dtype": str, "keep_default_na": False, "chunksize": flags.rows_per_task}
        tasks = [client.submit(scored, rows, model) for rows in pd.read_csv(flags.table, **as_text)]
        pd.concat(client.gather(tasks)).to_parquet(flags.output)


if __name__ == "__main__":
    main()
