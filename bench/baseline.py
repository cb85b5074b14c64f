"""Compute the two mean vectors of the local model that recall ships with, from an invented set.

    python bench/baseline.py

Run it again after a change of the model, and raise FORMAT in _recall/index_file.py.
"""

import json
from pathlib import Path

import numpy as np

from pi_memory._embedding import download, fetch_model
from pi_memory._embedding.model import Model
from pi_memory._recall.baseline import PATH
from pi_memory._recall.query import Query
from pi_memory._recall.vectors import centred, unit
from scoring.sets import read_set


def main():
    fetch_model(progress=True)
    model = Model(download.model_folder(), download.graph_path())
    labelled = read_set(Path(__file__).parent / "data" / "recall-train.json")
    entries = np.array([model.embed(entry.text) for entry in labelled.memories])
    prompts = np.array([model.embed(Query(query.text, None).gist) for query in labelled.queries])
    centre = (entries.mean(axis=0) + prompts.mean(axis=0)) / 2
    prompts, needy = centred(prompts, centre), np.array([bool(query.relevant) for query in labelled.queries])
    means = {
        "centre": centre,
        "project_work": unit(prompts[needy].mean(axis=0) - prompts[~needy].mean(axis=0)),
    }
    PATH.write_text(json.dumps({name: [round(x, 5) for x in v.tolist()] for name, v in means.items()}) + "\n")


if __name__ == "__main__":
    main()
