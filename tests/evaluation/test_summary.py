import math

import numpy as np
import pytest
import torch

from hypstructure import measures


def test_the_summary_agrees_with_the_single_measures(clusters, pairs_tree):
    train, train_labels = clusters(40, noise=0.8)
    test, labels = clusters(20, noise=0.8, seed=1)
    ood = {"near": clusters(5, noise=1.0, seed=2)[0], "far": clusters(7, noise=3.0, seed=3)[0]}
    guesses = (labels + 3) % 6  # always the sibling
    found = measures.measure(
        train, train_labels, test, labels, pairs_tree, predictions=guesses, ood=ood, ood_neighbours=7
    )
    assert (found["fine_accuracy"], found["coarse_accuracy"]) == (0, 1)
    votes = measures.knn_votes(train, train_labels, test)
    assert found["accuracy"]["knn"] == measures.accuracies(votes, labels, pairs_tree)
    assert found["cpcc"] == measures.cpcc(test, labels, pairs_tree)
    assert found["cpcc_leaves"] == measures.cpcc(test, labels, pairs_tree, leaf_only=True)
    assert found["delta_rel"] == measures.delta_rel(test).mean
    scores = {
        "mahalanobis": measures.mahalanobis_scores,
        "class_mahalanobis": lambda fitted, rows: measures.class_mahalanobis_scores(
            fitted, train_labels, rows
        ),
        "knn": lambda fitted, rows: measures.knn_scores(fitted, rows, 7),
    }
    for name, outside in ood.items():
        for suffix, scale in [("", measures.unit_rows), ("_raw", np.asarray)]:
            for score, function in scores.items():
                expected = measures.detection(*(function(scale(train), scale(x)) for x in (test, outside)))
                assert found["ood"][name][score + suffix] == pytest.approx(expected)
        curve = found["ood_by_directions"][name]["auroc"]
        assert curve[-1] == pytest.approx(found["ood"][name]["mahalanobis"]["auroc"])


def test_half_precision_tensors_with_gradients_are_taken(clusters, pairs_tree):
    rows, labels = (torch.tensor(x) for x in clusters(60, noise=0.05))
    rows = rows.bfloat16().requires_grad_()
    found = measures.measure(rows, labels, rows, labels, pairs_tree)
    assert (found["accuracy_source"], found["fine_accuracy"], found["ood"]) == ("knn", 1, {})


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_collapsed_model_scores_chance(pairs_tree, value):
    rows, labels = np.full((12, 4), value), np.arange(12) % 6
    found = measures.measure(rows, labels, rows, labels, pairs_tree, ood={"same": rows})
    assert found["cpcc"] == 0
    assert math.isnan(found["delta_rel"])
    assert {score["auroc"] for score in found["ood"]["same"].values()} == {0.5}


@pytest.mark.parametrize(
    ("outside", "message"),
    [
        (np.ones((3, 5)), "textures has 5 dimensions"),
        (np.ones((0, 12)), "textures must be .* not empty"),
        (np.full((3, 12), np.nan), "textures hold NaN or infinity in 3 rows"),
    ],
)
def test_a_bad_ood_set_is_named(clusters, pairs_tree, outside, message):
    with pytest.raises(ValueError, match=message):
        measures.measure(*clusters(3), *clusters(3), pairs_tree, ood={"textures": outside})
