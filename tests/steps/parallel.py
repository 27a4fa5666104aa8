"""A check of chains in other processes, against those that a test has examined."""

from numpy.testing import assert_allclose

from tests.oracles import sample


def assert_same_in_parallel(posterior, **options):
    """`options` are those that gave `posterior` in one process."""
    for name, draws in sample(100, cores=2, **options).posterior.items():
        assert_allclose(draws, posterior[name][:, :100], rtol=1e-6, err_msg=name)
