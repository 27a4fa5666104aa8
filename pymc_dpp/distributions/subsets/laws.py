"""Determinantal laws on the subsets of M items."""

from typing import Any

from pymc_dpp._checks.inputs import as_count
from pymc_dpp.distributions.subsets.base import SubsetDistribution
from pymc_dpp.finite.processes.base import FrozenDPP
from pymc_dpp.finite.processes.ensembles import (
    FrozenExtendedLEnsemble,
    FrozenKDPP,
    FrozenLEnsemble,
    as_flag,
)
from pymc_dpp.finite.processes.projection import FrozenProjectionDPP, FrozenVolumeSampling
from pymc_dpp.finite.processes.trees import FrozenForestRoots, FrozenSpanningTree
from pymc_dpp.finite.trees.graph import as_graph, as_node_graph, edge_weights
from pymc_dpp.ops.random import SubsetRV


class DPPRV(SubsetRV):
    _print_name = ("DPP", "\\operatorname{DPP}")


class DPP(SubsetDistribution):
    r"""A determinantal point process, given by its marginal kernel.

    .. math:: P(A \subseteq S) = \det K_A

    A value is a vector of 0s and 1s, one per item. `DPP.frozen(K)` is the same law in NumPy.

    Parameters
    ----------
    K : kernel
        Hermitian with eigenvalues in [0, 1], the ends included, or a valid non-symmetric matrix.

    Examples
    --------
    >>> DPP.frozen([[0.5, 0.5], [0.5, 0.5]]).size_probabilities()
    array([0., 1., 0.])

    References
    ----------
    Gautier, G. (2020). On sampling determinantal point processes. PhD thesis,
    sections 1.1 and 2.2.1.
    """

    rv_type = DPPRV
    frozen = FrozenDPP

    @classmethod
    def dist(cls, K: Any, **kwargs: Any) -> Any:
        return cls._dist({"K": K}, **kwargs)


class LEnsembleRV(SubsetRV):
    _print_name = ("LEnsemble", "\\operatorname{LEnsemble}")


class LEnsemble(SubsetDistribution):
    r"""Subsets of any size, weighed by the volume that their items span.

    .. math:: P(S) \propto \det A_S, \quad A = \text{scale} \cdot Q L Q, \quad
        Q = \operatorname{diag}(\text{quality})

    A value is a vector of 0s and 1s, one per item. A diagonal `L` makes the items independent.
    `LEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    L : kernel
        Hermitian positive semi-definite, or a valid non-symmetric matrix.
    scale : float or tensor, default 1
    expected_size : float or tensor, optional
        Sets the scale so that this is the mean size, included items counted.
    size_prior : frozen discrete SciPy distribution, or array or tensor of weights, optional
        The law π of the size, in place of `scale` and `expected_size`. Then
        :math:`P(S) = \pi(|S|) \det A_S / e_{|S|}(A)`, so `L` only says which subsets of a size
        are likely. Weights are for the sizes 0, 1, 2, ..., included items counted. π is
        renormalised over the sizes that the numerical rank of `L` allows.
    quality : array or tensor of shape (M,), optional
        Non-negative.
    include, exclude : item numbers or labels
        Items on whose presence, or absence, the law is conditioned.
    nonempty : bool, default False
        Conditions on the subset not being empty, as for baskets, where empty ones go unrecorded.
        It goes with `scale`, not with `expected_size` or `size_prior`.

    Examples
    --------
    >>> LEnsemble.frozen([[1, 0.9], [0.9, 1]], expected_size=1).size_probabilities().round(2)
    array([0.15, 0.7 , 0.15])
    >>> LEnsemble.frozen([[1, 0.9], [0.9, 1]], size_prior=[1, 1, 2]).size_probabilities()
    array([0.25, 0.25, 0.5 ])

    References
    ----------
    Gautier, G. (2020). On sampling determinantal point processes. PhD thesis,
    section 2.2.2.
    """

    rv_type = LEnsembleRV
    frozen = FrozenLEnsemble

    @classmethod
    def dist(
        cls,
        L: Any,
        *,
        scale: Any = None,
        expected_size: Any = None,
        size_prior: Any = None,
        quality: Any = None,
        include: Any = (),
        exclude: Any = (),
        nonempty: bool = False,
        **kwargs: Any,
    ) -> Any:
        size = {"scale": scale, "expected_size": expected_size, "size_prior": size_prior}
        items = {"quality": quality, "include": include, "exclude": exclude}
        return cls._dist(
            {"L": L, "nonempty": as_flag(nonempty, "nonempty") or None} | size | items, **kwargs
        )


class KDPPRV(SubsetRV):
    _print_name = ("KDPP", "\\operatorname{KDPP}")


class KDPP(SubsetDistribution):
    r"""An `LEnsemble`, given that the subset has k items.

    .. math:: P(S) = \det A_S / e_k(A), \quad A = Q L Q, \quad |S| = k

    Here :math:`e_k` is the elementary symmetric polynomial of the eigenvalues, so the scale of
    `L` does not matter. `KDPP.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    L : kernel
    k : int or tensor
        At most the numerical rank of `L`. Included items count towards it.
    quality, include, exclude
        As for `LEnsemble`.

    Examples
    --------
    >>> KDPP.frozen([[1, 1, 0], [1, 1, 0], [0, 0, 1]], k=2).inclusion_probabilities()
    array([0.5, 0.5, 1. ])

    References
    ----------
    Amblard, P.-O. (2021). An introduction to determinantal point processes. Slides, the part on
    k-DPPs.
    """

    rv_type = KDPPRV
    frozen = FrozenKDPP

    @classmethod
    def dist(
        cls,
        L: Any,
        k: Any,
        *,
        quality: Any = None,
        include: Any = (),
        exclude: Any = (),
        **kwargs: Any,
    ) -> Any:
        arguments = {"L": L, "k": k, "quality": quality, "include": include, "exclude": exclude}
        return cls._dist(arguments, **kwargs)


class ProjectionDPPRV(SubsetRV):
    _print_name = ("ProjectionDPP", "\\operatorname{ProjectionDPP}")


class ProjectionDPP(SubsetDistribution):
    r"""Sets of rows that form a basis, weighed by their squared volume.

    .. math:: P(S) \propto \det(F_S F_S^\top), \quad |S| = \operatorname{rank} F

    Only the span of the columns matters, so their units do not.
    `ProjectionDPP.frozen(features)` is the same law in NumPy.

    Parameters
    ----------
    features : array, DataFrame or tensor of shape (M, r)

    Examples
    --------
    >>> ProjectionDPP.frozen([[1, 0], [0, 1], [0, 2]]).inclusion_probabilities()
    array([1. , 0.2, 0.8])

    References
    ----------
    Gautier, G. (2020). On sampling determinantal point processes. PhD thesis,
    section 2.1.2.

    Barthelmé, S., Tremblay, N. and Amblard, P.-O. (2023). A faster sampler for discrete
    determinantal point processes. AISTATS, PMLR 206, 5582-5592.
    """

    rv_type = ProjectionDPPRV
    frozen = FrozenProjectionDPP

    @classmethod
    def dist(cls, features: Any, **kwargs: Any) -> Any:
        return cls._dist({"features": features}, **kwargs)


class ExtendedLEnsembleRV(SubsetRV):
    _print_name = ("ExtendedLEnsemble", "\\operatorname{ExtendedLEnsemble}")


class ExtendedLEnsemble(SubsetDistribution):
    r"""An L-ensemble whose subsets must also span a basis of p functions.

    .. math:: P(S) \propto (-1)^p \det \begin{pmatrix} L_S & V_S \\ V_S^\top & 0 \end{pmatrix}

    `L` need only be positive semi-definite outside the span of the basis, so it may be minus a
    distance, which has no length-scale to choose (Tremblay, Barthelmé, Usevich and Amblard
    2023). `ExtendedLEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    L : kernel
        Real and symmetric.
    basis : array, DataFrame or tensor of shape (M, p)
        The matrix V, of full column rank.
    k : int or tensor, optional
        Conditions on the size, which is at least p.

    Examples
    --------
    >>> distances = [[0, -1, -3], [-1, 0, -2], [-3, -2, 0]]
    >>> process = ExtendedLEnsemble.frozen(distances, [[1], [1], [1]], k=2)
    >>> (6 * process.inclusion_probabilities()).round(9)
    array([4., 3., 5.])

    References
    ----------
    Tremblay, N., Barthelmé, S., Usevich, K. and Amblard, P.-O. (2023). Extended
    L-ensembles: a new representation for determinantal point processes. arXiv:2107.06345.
    """

    rv_type = ExtendedLEnsembleRV
    frozen = FrozenExtendedLEnsemble

    @classmethod
    def dist(cls, L: Any, basis: Any, k: Any = None, **kwargs: Any) -> Any:
        return cls._dist({"L": L, "basis": basis, "k": k}, **kwargs)


class SpanningTreeRV(SubsetRV):
    _print_name = ("SpanningTree", "\\operatorname{SpanningTree}")


class SpanningTree(SubsetDistribution):
    r"""Sets of edges that join all nodes of a graph without a cycle.

    .. math:: P(T) \propto \prod_{e \in T} \text{weights}_e

    A value is a vector of 0s and 1s, one per edge. This is a projection DPP, but a large sparse
    graph is never made dense. `SpanningTree.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    edges : array or DataFrame of shape (M, 2), or an undirected networkx graph
        Each row names two nodes, by number or by text. A graph's edges come in the order of
        `graph.edges`. The graph must be connected, and may have loops and parallel edges.
    weights : array or tensor of shape (M,), or the name of an edge attribute, optional
        Non-negative. By default all are 1, whatever attributes the graph has.

    Examples
    --------
    >>> triangle = [("a", "b"), ("b", "c"), ("c", "a")]
    >>> SpanningTree.frozen(triangle, [1, 1, 2]).inclusion_probabilities()
    array([0.6, 0.6, 0.8])

    References
    ----------
    Gautier, G. (2020). On sampling determinantal point processes. PhD thesis,
    section 3.4.1.
    """

    rv_type = SpanningTreeRV
    frozen = FrozenSpanningTree

    @classmethod
    def dist(cls, edges: Any, weights: Any = None, **kwargs: Any) -> Any:
        arguments = {"edges": as_graph(edges), "weights": edge_weights(edges, weights)}
        return cls._dist(arguments, **kwargs)


class ForestRootsRV(SubsetRV):
    _print_name = ("ForestRoots", "\\operatorname{ForestRoots}")


class ForestRoots(SubsetDistribution):
    r"""Nodes that spread over a graph: the roots of a random spanning forest.

    .. math:: P(A \subseteq S) = \det K_A, \quad K = q (q I + \text{Laplacian})^{-1}

    A value is a vector of 0s and 1s, one per node. Every part of the graph holds a root. Draws, by
    Wilson's algorithm, log-probabilities and their gradients keep the graph sparse.
    `ForestRoots.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    edges : array or DataFrame of shape (E, 2), or an undirected networkx graph
        As for `SpanningTree`, but the graph need not be connected. The items are `graph.nodes`, or
        else the nodes that the rows name, in ascending order.
    q : float or tensor
        Positive. A larger one gives more roots.
    weights : array or tensor of shape (E,), or the name of an edge attribute, optional
        Non-negative. By default all are 1.

    Examples
    --------
    >>> ForestRoots.frozen([("a", "b"), ("b", "c")], q=1).inclusion_probabilities()
    array([0.625, 0.5  , 0.625])

    References
    ----------
    Tremblay, N., Amblard, P.-O. and Barthelmé, S. (2017). Graph sampling with determinantal
    processes. EUSIPCO.
    """

    rv_type = ForestRootsRV
    frozen = FrozenForestRoots

    @classmethod
    def dist(cls, edges: Any, q: Any, weights: Any = None, **kwargs: Any) -> Any:
        graph, weights = as_node_graph(edges, weights)
        return cls._dist({"edges": graph, "q": q, "weights": weights}, **kwargs)


class VolumeSamplingRV(SubsetRV):
    _print_name = ("VolumeSampling", "\\operatorname{VolumeSampling}")


class VolumeSampling(SubsetDistribution):
    r"""Designs of k rows, weighed by the determinant of their information matrix.

    .. math:: P(S) \propto \det(F_S^\top F_S), \quad |S| = k \geq \operatorname{rank} F

    The least-squares fit to the drawn rows is unbiased for the fit to all rows. At k equal to the
    rank this is `ProjectionDPP`, and as there only the span of the columns matters.
    `VolumeSampling.frozen(features, k)` is the same law in NumPy.

    Parameters
    ----------
    features : array, DataFrame or tensor of shape (M, d)
    k : int
        From the rank of `features` to M.

    Examples
    --------
    >>> VolumeSampling.frozen([[1], [1], [2]], k=2).inclusion_probabilities().round(3)
    array([0.583, 0.583, 0.833])

    References
    ----------
    Dereziński, M. and Warmuth, M. K. (2018). Reverse iterative volume sampling for linear
    regression. Journal of Machine Learning Research.
    """

    rv_type = VolumeSamplingRV
    frozen = FrozenVolumeSampling

    @classmethod
    def dist(cls, features: Any, k: int, **kwargs: Any) -> Any:
        return cls._dist({"features": features, "k": as_count(k, "k", 0)}, **kwargs)
