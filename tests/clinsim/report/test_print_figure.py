from collections.abc import Callable

import matplotlib
import pytest
from matplotlib.text import Text

from clinsim.report.chart import plan_chart
from clinsim.report.print_figure import draw_figure, figure_style
from clinsim.results import Results
from tests.clinsim.report import studies
from tests.clinsim.report.boxes import Box, clipped, covering, overlapping


def measure(results: Results) -> tuple[list[Box], list[Box], Box]:
    """The boxes of the labels, of the markers and of the figure."""
    chart = plan_chart(results)
    with figure_style():
        figure = draw_figure(chart)
        figure.draw_without_rendering()
        texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
        labels = [Box(text.get_text(), *text.get_window_extent().extents) for text in texts]
    centres = [figure.axes[0].transData.transform((mark.x, mark.y)) for each in chart.series for mark in each.marks]
    return labels, [Box("", x - 6, y - 6, x + 6, y + 6) for x, y in centres], Box("", *figure.bbox.extents)


def one_point() -> Results:
    return studies.study(studies.ladder("wide", "W" * 150, "teacher", 0.99, [0.05], 400), None)


@pytest.mark.parametrize(
    "study", [studies.typical, studies.crowded, studies.nothing_fits, studies.awkward, studies.all_failed, one_point]
)
def test_no_label_is_overlapped_or_clipped_or_covers_a_point(study: Callable[[], Results]) -> None:
    labels, markers, frame = measure(study())
    assert len(labels) > 10
    assert overlapping(labels) == []
    assert clipped(labels, frame) == []
    assert covering(labels, markers) == []


def test_the_plot_names_every_series_the_requirement_and_what_to_deploy() -> None:
    results = studies.typical()
    words = " ".join(label.text for label in measure(results)[0])
    for text in ("Deploy tinybert-int8", "Reranks 129 candidates", "100 candidates required", "model-labelled"):
        assert text in words
    assert all(point.label in words for point in results.points)


def test_the_users_matplotlib_settings_do_not_reach_the_figure() -> None:
    expected = measure(studies.awkward())
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert measure(studies.awkward()) == expected


def test_the_star_crosses_the_line_though_the_recommended_point_does_not() -> None:
    chart = plan_chart(studies.typical())
    assert chart.callout and (chart.callout.mark.x, chart.required, chart.callout.rerank) == (72, 100, 129)
    assert "encodes the query only once" in chart.caption


def test_links_follow_each_ladder_with_heads_only_where_there_is_room() -> None:
    teacher = plan_chart(studies.typical()).series[0]
    assert [(link.start.x, link.end.x, link.has_head) for link in teacher.links] == [
        (0.9, 3.2, True),
        (3.2, 3.4, False),
        (3.4, 6.4, True),
    ]


def test_a_control_is_hollow_in_its_students_colour_and_no_two_series_look_alike() -> None:
    series = plan_chart(studies.crowded()).series
    student, control = series[1:3]
    assert (control.colour, control.hollow, student.hollow) == (student.colour, True, False)
    assert len({(each.colour, each.hollow) for each in series}) == len(series) == 14


def test_a_peer_is_a_cross_and_the_legend_says_so() -> None:
    chart = plan_chart(studies.crowded())
    crosses = [mark.point.id for series in chart.series for mark in series.marks if mark.shape == chart.shapes["peer"]]
    assert crosses == ["model2vec-int8"]
    assert "peer" not in plan_chart(studies.typical()).shapes


def test_the_frontier_is_the_one_in_the_results_from_slow_to_fast() -> None:
    results = studies.edited(studies.typical(), "tinybert-onnx", on_frontier=False)
    assert [mark.x for mark in plan_chart(results).frontier] == [3.4, 6.4, 72, 540, 540, 800, 800]
