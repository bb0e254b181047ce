from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

from distill.report.canvas import COLUMN, WIDE, figure_style, text_width, wrap
from distill.report.chart import Frame, look_of, stand_in_note
from distill.report.plot import draw_chart
from distill.report.speedup import stages
from tests.distill.report import studies
from tests.distill.report.boxes import Box, clipped, covering, overlapping
from tests.distill.report.studies import pair_chart


def measure(chart, size=WIDE):
    """The boxes of the labels, of the markers and of the figure."""
    with figure_style():
        figure = draw_chart(chart, size, headed=size is WIDE)
        figure.draw_without_rendering()
        texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
        labels = [Box(text.get_text(), *text.get_window_extent().extents) for text in texts]
        points = [line for line in figure.axes[0].lines if line.get_gid()]
        markers = [Box("", *line.get_window_extent().extents) for line in points]
    assert len(markers) == len(chart.marks)
    return labels, markers, Box("", *figure.bbox.extents)


def one_point():
    return studies.study(studies.variants_of("W" * 150, "W" * 150, "teacher", 0.99, [0.05], 400), None)


def a_heap():
    """Twenty models in one spot."""
    points = [
        one for n in range(20) for one in studies.variants_of(f"named-student-{n}", "x", "student", 0.8, [90, 99], 9)
    ]
    return studies.study(points, None)


@pytest.mark.parametrize("size", [WIDE, COLUMN])
@pytest.mark.parametrize("study", [studies.crowded, studies.awkward, studies.all_failed, one_point, a_heap])
def test_no_label_is_overlapped_or_clipped_or_covers_a_point(study, size):
    labels, markers, frame = measure(pair_chart(study()), size)
    assert len(labels) > 8
    assert overlapping(labels) == []
    assert clipped(labels, frame) == []
    assert covering(labels, markers) == []


def test_the_plot_names_every_model_its_stand_in_and_the_requirement():
    words = [label.text for label in measure(pair_chart(studies.typical()))[0]]
    assert {"clinicalbert*", "tinybert*", "bilstm", "100 needed", "recommended"} <= set(words)
    assert "checkpoint in clinicalbert, tinybert" in " ".join(words) and "model-labelled" in " ".join(words)


def test_an_ensemble_is_listed_under_each_of_its_stand_ins():
    ensemble = studies.crowded().point("ensemble-int8").updated(stand_in="one/bert+other/table")
    assert stand_in_note([ensemble]).endswith("bert in ensemble; table in ensemble.")


def test_the_papers_ensemble_looks_like_a_baseline_and_a_bundle_of_two_does_not():
    results = studies.crowded()
    ensemble, baseline = results.point("ensemble-int8"), look_of(results.point("cnn-int8"))
    assert look_of(ensemble.updated(bundle=None)) == baseline
    assert look_of(ensemble).colour != baseline.colour


def test_the_users_matplotlib_settings_do_not_reach_the_figure():
    expected = measure(pair_chart(studies.awkward()))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert measure(pair_chart(studies.awkward())) == expected


def test_one_arrow_for_each_model_and_one_from_its_teacher():
    chart = pair_chart(studies.typical())
    assert [(line.places[0][0], line.places[1][0], line.taught) for line in chart.lines] == [
        *((0.9, 6.4, False), (36, 72, False), (3.2, 36, True), (310, 800, False), (3.2, 310, True))
    ]
    hidden = {mark.point.id for mark in chart.detail_marks}
    assert hidden == {one.id for one in studies.typical().points if one.role == "control" or one.variant == "onnx"}
    assert "tinybert-int8 fits though it lies left of the line: it reranks 129" in chart.caption


@pytest.mark.parametrize("chosen", ["tinybert-onnx", "bilstm-control-int8"])
def test_the_recommended_point_is_never_hidden(chosen):
    chart = pair_chart(studies.typical().model_copy(update={"recommended": chosen}))
    assert chosen in [mark.point.id for mark in chart.marks if mark.label]


def test_a_point_and_its_intervals_are_drawn_where_the_axes_say():
    results = studies.edited(studies.typical(), "bilstm-int8", pairs_interval=(700, 1000))
    chart = replace(pair_chart(results, {"bilstm-int8"}), upright=None)
    with figure_style():
        axes = draw_chart(chart, WIDE).axes[0]
    across = dict(zip((tick.get_text() for tick in axes.get_xticklabels()), axes.get_xticks(), strict=True))
    up = dict(zip((tick.get_text() for tick in axes.get_yticklabels()), axes.get_yticks(), strict=True))
    speed, quality, point = (line.get_xydata() for line in axes.lines)
    assert speed[1] == pytest.approx([across["1,000"], up["0.81"]]) and point[0, 1] == pytest.approx(up["0.81"])
    assert quality[:, 1] == pytest.approx(np.interp([0.792, 0.826], [0.79, 0.83], [up["0.79"], up["0.83"]]))
    assert Frame((1, 100), (0, 1), 200, 50).points([(10, 0.5)]).tolist() == [[100, 25]]


def test_the_speed_up_is_taken_apart_into_factors_that_multiply_to_it():
    found = stages(studies.typical())
    assert [stage.name for stage in found] == ["no padding", "distillation", "ONNX", "int8"]
    assert [stage.factor for stage in found] == pytest.approx([3.2 / 0.9, 36 / 3.2, 44 / 36, 72 / 44])
    assert [stage.name for stage in stages(studies.awkward())] == ["ONNX", "int8"]
    assert [stage.name for stage in stages(studies.crowded())][:3] == ["no padding", "another teacher", "distillation"]
    assert stages(studies.nothing_fits()) == []


def test_a_name_too_long_for_its_line_breaks_at_a_hyphen_and_no_other_does():
    width = text_width("matcher-passages96-pru", 10)
    assert wrap("matcher-passages96-pruned3-cascade", width, 10) == ["matcher-passages96-", "pruned3-cascade"]
    assert wrap("the teacher and a stand-in", text_width("the teacher and a stand-", 10), 10)[-1] == "stand-in"


def test_a_plot_with_many_names_is_taller():
    with figure_style():
        few, many = (draw_chart(pair_chart(study()), WIDE) for study in (studies.typical, a_heap))
    heights = [figure.axes[0].get_ylim()[1] for figure in (few, many)]
    assert heights[0] == WIDE.plot_height < heights[1] / 1.6
