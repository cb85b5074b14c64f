"""The bounded search for near vectors, against a full one."""

import numpy as np
import pytest

from pi_memory._recall.cells import nearest_vectors


def unit(matrix):
    return (matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("size", "queries"), [(3, 3), (4000, 300), (9000, 200)])
def test_it_is_exact_for_a_few_thousand_vectors_or_a_few_queries(size, queries):
    vectors = unit(np.random.default_rng(0).normal(size=(size, 32)))
    places, products = nearest_vectors(vectors, vectors[:queries], 5)
    exact = np.argsort(-vectors[:queries] @ vectors.T)[:, :5]
    found = [set(row[np.isfinite(values)]) for row, values in zip(places, products, strict=True)]
    assert found == list(map(set, exact))


def test_among_many_vectors_it_finds_each_ones_near_copy():
    rng = np.random.default_rng(0)
    vectors = unit(rng.normal(size=(20_000, 32)))
    places, _ = nearest_vectors(vectors, unit(vectors[:500] + rng.normal(0, 0.05, (500, 32))), 1)
    assert places[:, 0].tolist() == list(range(500))


def test_identical_vectors_leave_cells_empty_and_are_found():
    vectors = unit(np.ones((5000, 8)))
    _, products = nearest_vectors(vectors, vectors[:300], 3)
    assert np.allclose(products, 1)
