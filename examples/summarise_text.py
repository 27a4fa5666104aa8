"""Summarise a text by the sentences that agree most with diverse summaries drawn at random.

This is minimum Bayes risk decoding under a projection DPP (after Gautier 2020, section 3.4.2).
The default text is Abraham Lincoln's Gettysburg Address (1863, Bliss copy), in the public domain.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_dpp as dpp

ADDRESS = Path(__file__).parent / "data/gettysburg.txt"


def count_words(sentences):
    words = [re.findall(r"\w+", sentence.lower()) for sentence in sentences]
    vocabulary = sorted(set().union(*words))
    return np.array([[row.count(word) for word in vocabulary] for row in words])


def topics(counts, length):
    """The leading components of the sentences' tf-idf vectors, each scaled to length 1."""
    weighted = counts * np.log((1 + len(counts)) / (counts > 0).sum(axis=0))
    weighted /= np.linalg.norm(weighted, axis=1, keepdims=True)
    return np.linalg.svd(weighted, full_matrices=False)[0][:, :length]


def agreement(summary, others):
    """ROUGE-1 F between a summary's word counts and each row of `others`."""
    return 2 * np.minimum(summary, others).sum(axis=1) / (summary.sum() + others.sum(axis=1))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=ADDRESS, help="with a sentence on each line")
    parser.add_argument("--length", type=int, default=3, help="in sentences")
    parser.add_argument("--draws", type=int, default=2000, help="of one move each, per chain")
    options = parser.parse_args(arguments)
    lines = options.text.read_text(encoding="utf-8").splitlines()
    sentences = [line for line in lines if re.search(r"\w", line)]
    if not 0 < options.length <= len(sentences):
        parser.error(f"--length must be from 1 to the number of sentences, {len(sentences)}")
    counts, results = count_words(sentences), {}
    for step in (dpp.BasisExchange, dpp.ZonotopeHitAndRun):
        with pm.Model():
            dpp.ProjectionDPP("summary", topics(counts, options.length))
            settings = {"tune": 0, "cores": 1, "quiet": True, "compute_convergence_checks": False}
            idata = pm.sample(
                options.draws, step=step(moves=1), chains=4, random_seed=0, **settings
            )
        draws = idata.posterior["summary"].values.reshape(-1, len(sentences))
        summaries, visits = np.unique(draws, axis=0, return_counts=True)
        words = summaries @ counts
        scores = np.array([agreement(row, words) @ visits for row in words]) / len(draws)
        best = np.flatnonzero(summaries[scores.argmax()])
        results[step.__name__] = best, scores.max()
        print(
            f"{step.__name__} met {len(summaries)} summaries. The best, sentences {best + 1}, has "
            f"a mean ROUGE-1 F of {scores.max():.3f}."
        )
    print("", *(sentences[index] for index in best), sep="\n")
    return results


if __name__ == "__main__":
    main()
