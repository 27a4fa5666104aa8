import numpy as np
import pytest

from examples import compare_tree_chains, infer_tree, summarise_text
from tests.graphs import basis_law
from tests.oracles import all_indicators


def test_both_chains_converge(tmp_path):
    picture = tmp_path / "chains.png"
    results = compare_tree_chains.main(["--chains=6", "--moves=20000", f"--output={picture}"])
    assert len(results) == 4
    assert all(error < 0.5 and rhat < 1.05 for error, rhat in results.values())
    assert picture.stat().st_size > 10_000


def test_the_summary_is_the_best_by_enumeration():
    counts = summarise_text.count_words(summarise_text.ADDRESS.read_text().splitlines())
    law = basis_law(summarise_text.topics(counts, 3))
    rows, law = all_indicators(10)[law > 0], law[law > 0]
    scores = [summarise_text.agreement(words, rows @ counts) @ law for words in rows @ counts]
    for best, score in summarise_text.main([]).values():
        assert scores[rows[:, best].all(axis=1).argmax()] > max(scores) - 0.005
        assert abs(score - max(scores)) < 0.015
    with pytest.raises(SystemExit):
        summarise_text.main(["--length=11"])


def test_a_posterior_over_trees(tmp_path):
    found, drops = infer_tree.main(["--draws=200", f"--output={tmp_path / 'tree.png'}"])
    assert found > 0.7  # a tree taken at random holds about 0.6
    assert abs(np.mean(drops) - infer_tree.DROP) < 4 * np.std(drops) < 0.5
