import io

import arviz as az
import numpy as np
import pymc as pm
import pytest
from arviz_plots import PlotCollection
from bokeh.embed import json_item
from numpy.testing import assert_allclose

import pymc_dpp as dpp
from tests.cases import FEATURES, FULL, GRAM, NEAR, POINTS, SKEW, nearness
from tests.traces import LABELS, X, fitted, regression, sticky, trace_of

OF_SUBSETS = [
    dpp.plot_inclusion,
    dpp.plot_size,
    dpp.plot_co_inclusion,
    dpp.plot_top_subsets,
    dpp.plot_subset_trace,
]
LINE = dpp.HermiteEnsemble.frozen(5).sample(40, random_seed=0)
PLANE = dpp.GinibreEnsemble.frozen(5).sample(40, random_seed=0)


def points(**variables):
    return az.from_dict({"posterior": {name: draws[None] for name, draws in variables.items()}})


def drawn(plot, source, visual, **options):
    return plot(source, backend="none", **options).get_viz(visual)


def render(collection):
    figure = collection.get_viz("figure")
    if collection.backend == "matplotlib":
        figure.savefig(picture := io.BytesIO(), dpi=40)
        return picture.getvalue()
    return figure.to_json() if collection.backend == "plotly" else json_item(figure)


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
@pytest.mark.parametrize(
    ("plot", "source"),
    [
        *((plot, fitted) for plot in OF_SUBSETS),
        (dpp.plot_kernel, X.corr),
        (dpp.plot_spectrum, X.corr),
        (dpp.plot_points, lambda: points(x=LINE, z=PLANE)),
    ],
)
def test_every_plot_renders_on_every_backend(plot, source, backend):
    collection = plot(source(), backend=backend)
    assert isinstance(collection, PlotCollection)
    assert render(collection)


@pytest.mark.parametrize("plot", OF_SUBSETS)
@pytest.mark.parametrize("inclusion", [[0.0], [1.0], [0.0, 1.0, 0.5]])
def test_degenerate_traces_render(plot, inclusion):
    rows = sticky(np.random.default_rng(0), inclusion, chains=1, draws=3)
    assert render(plot(trace_of(rows), backend="matplotlib"))


def test_labels_are_never_markup():
    axes = dpp.plot_inclusion(fitted(), backend="matplotlib").get_viz("plot")
    assert axes.get_xticklabels()[0].get_text() == r"a\$b\$"
    figure = dpp.plot_inclusion(fitted(), backend="plotly").get_viz("figure")
    assert figure.layout.xaxis.ticktext[:3] == ("a&#36;b&#36;", "&lt;b&gt;&amp;", "007")
    texts = (
        dpp.plot_inclusion(fitted(), backend="bokeh").get_viz("plot").xaxis.major_label_overrides
    )
    assert r"\(" not in texts[4]
    assert [text.replace("\u200b", "") for text in texts.values()] == LABELS


def test_a_glyph_that_the_default_font_lacks_comes_from_another():
    trace = trace_of(np.ones((2, 4, 1)), ["\u2316"])  # in the STIX fonts that matplotlib ships
    collection = dpp.plot_inclusion(trace, backend="matplotlib")
    assert len(collection.get_viz("plot").get_xticklabels()[0].get_fontfamily()) == 2
    assert render(collection)


@pytest.mark.parametrize("n_items", [6, 100, 4088])
def test_labels_do_not_collide(n_items):
    inclusion = np.full(n_items, 2 / n_items)
    inclusion[3] = 0.9
    labels = [f"a label that is much too long\nto be shown whole {i}" for i in range(n_items)]
    trace = trace_of(sticky(np.random.default_rng(0), inclusion, draws=50), labels)
    plots = [dpp.plot_co_inclusion, dpp.plot_top_subsets, dpp.plot_subset_trace]
    collections = [plot(trace, backend="matplotlib") for plot in plots]
    collections += [dpp.plot_inclusion(trace, top=t, backend="matplotlib") for t in ("auto", None)]
    for collection in collections:
        axes = collection.get_viz("plot")
        axes.figure.draw_without_rendering()
        for texts in (axes.get_xticklabels(), axes.get_yticklabels()):
            boxes = [text.get_window_extent() for text in texts]
            assert not any(a.overlaps(b) for a, b in zip(boxes, boxes[1:], strict=False))
        shown = axes.get_xticklabels() + axes.get_yticklabels()
        assert any(text.get_text().endswith("whole 3") for text in shown)


def test_pictures_of_subsets_hold_the_tables():
    table, rows = dpp.summary(fitted()).loc[LABELS], fitted().posterior["s"].values
    assert_allclose(drawn(dpp.plot_inclusion, fitted(), "markers")["y"], table["inclusion"])
    assert_allclose(drawn(dpp.plot_inclusion, fitted(), "chains")["y"], rows.mean(axis=1).ravel())
    assert_allclose(
        drawn(dpp.plot_inclusion, fitted(), "prior")["y"][::2], table["prior_inclusion"]
    )
    bars = drawn(dpp.plot_size, fitted(), "bars")
    assert bars["y"] @ (bars["l_e"] + 0.5) == pytest.approx(table["inclusion"].sum())
    pairs = drawn(dpp.plot_co_inclusion, fitted(), "heat_map", kind="joint")["values"]
    assert_allclose(pairs, dpp.co_inclusion(fitted()))
    raster = drawn(dpp.plot_subset_trace, fitted(), "heat_map")["values"]
    assert_allclose(raster, rows.reshape(600, 10, 6).mean(axis=1).T)
    subsets = dpp.plot_top_subsets(fitted(), top=4, backend="none")
    dots, names = subsets.get_viz("members"), np.array(subsets.get_viz("xticks")["labels"])
    shown = [tuple(names[dots["x"][dots["y"] == -rank]]) for rank in range(4)]
    assert shown == dpp.top_subsets(fitted(), 4)["items"].tolist()


def test_an_exact_posterior_goes_on_top_of_a_chain():
    first, exact = dpp.plot_inclusion(fitted(), backend="none"), dpp.exact_posterior(regression())
    visuals = {"markers": {"color": "red"}, "stems": False}
    assert dpp.plot_inclusion(exact, plot_collection=first, visuals=visuals) is first
    assert first.get_viz("markers")["facecolor"] == "red"
    assert_allclose(first.get_viz("markers")["y"], exact.inclusion)


def test_a_labeller_names_the_items():
    ticks = drawn(dpp.plot_inclusion, fitted(), "xticks", labeller=az.labels.DimCoordLabeller())
    assert ticks["labels"][2] == "item: 007"


MARGINAL = FULL @ np.linalg.inv(np.eye(6) + FULL)


@pytest.mark.parametrize(
    ("source", "matrix"),
    [
        (FULL + SKEW, FULL + SKEW),
        (dpp.kernels.LowRank(FEATURES), GRAM),
        (dpp.kernels.LowRank(FEATURES, 0.5), GRAM + 0.5 * np.eye(6)),
        (dpp.kernels.LowRank(FEATURES, np.arange(6)), GRAM + np.diag(np.arange(6))),
        (dpp.kernels.Lazy(nearness, POINTS), NEAR),
        (dpp.LEnsemble.frozen(FULL), MARGINAL),
        (dpp.LEnsemble.dist(FULL), MARGINAL),
        (dpp.KDPP.dist(FULL, 2), FULL),
        (points(L=np.array([FULL, 3 * FULL])), 2 * FULL),
    ],
)
def test_kernels_and_spectra(source, matrix):
    assert_allclose(drawn(dpp.plot_kernel, source, "heat_map")["values"], matrix, atol=1e-12)
    moduli = np.sort(np.abs(np.linalg.eigvals(matrix)))[::-1]
    assert_allclose(drawn(dpp.plot_spectrum, source, "line")["y"], moduli[moduli > 1e-12])


def test_a_stored_kernel_and_a_large_one():
    with pm.Model():
        dpp.LEnsemble("s", pm.Data("L", FULL))
        trace = pm.sample_prior_predictive(5)
    assert_allclose(drawn(dpp.plot_kernel, trace, "heat_map", group="prior")["values"], FULL)
    large = dpp.kernels.LowRank(np.random.default_rng(0).normal(size=(100_000, 3)))
    assert drawn(dpp.plot_kernel, large, "heat_map")["values"].shape == (400, 400)
    assert len(drawn(dpp.plot_spectrum, large, "line")["y"]) == 3


def test_points_are_found_among_other_variables():
    trace = points(x=LINE, unsorted=LINE[:, ::-1], scalar=LINE[:, 0], z=PLANE)
    collection = dpp.plot_points(trace, backend="none", num_samples=1)
    assert collection.viz["plot"]["panel"].values.tolist() == ["x", "z"]
    assert_allclose(collection.get_viz("draws", panel="x")["x"], LINE[-1])
    assert_allclose(collection.get_viz("draws", panel="z")["y"], PLANE[-1, :, 1])


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (dpp.plot_inclusion, {"visuals": {"bars": False}}, "`visuals` has no 'bars'"),
        (dpp.plot_size, {"backend": "tk"}, "`backend` must be one of"),
        (dpp.plot_co_inclusion, {"top": 0}, "`top`"),
        (dpp.plot_subset_trace, {"items": []}, "`items` must name at least one"),
        (dpp.plot_kernel, {}, "Pass the kernel or the subset variable"),
        (dpp.plot_points, {}, "there are no points"),
    ],
)
def test_bad_arguments_are_named(plot, options, message):
    with pytest.raises(ValueError, match=message):
        plot(fitted(), **options)
