"""report.html: one file that needs no network, since it may be opened inside a hospital."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from clinsim.report.advice import advise, cautions, score_command, search_warning
from clinsim.report.chart import FRONTIER, FRONTIER_NAME, HALO, INK, MUTED, Chart
from clinsim.report.remarks import byline, failure_notice, remarks
from clinsim.report.search_figures import Picture
from clinsim.report.side_tables import probe_warning
from clinsim.report.table import Table
from clinsim.report.web_figure import web_figure
from clinsim.results import Results


def to_html(
    results: Results, chart: Chart, tables: list[Table], bands_svg: bytes | None, pictures: Sequence[Picture] = ()
) -> str:
    templates = Environment(
        loader=PackageLoader("clinsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    advice = advise(results)
    bundle = advice.point.bundle if advice.point else None
    return templates.get_template("report.html").render(
        advice=advice,
        bundle=bundle,
        command=score_command(Path(bundle)) if bundle else None,
        cautions=cautions(results),
        probe_warning=None if pictures else probe_warning(advice.point),
        search_warning=search_warning(results, Path(bundle) if bundle else None),
        pictures=[(one, base64.b64encode(one.files["svg"]).decode()) for one in pictures],
        bands_image=base64.b64encode(bands_svg).decode() if bands_svg else None,
        failure_notice=failure_notice(results),
        byline=byline(results),
        chart=chart,
        colours={"ink": INK, "muted": MUTED, "frontier": FRONTIER, "halo": HALO},
        frontier_name=FRONTIER_NAME,
        figure=web_figure(chart),
        plotly=get_plotlyjs() if chart.series else "",
        tables=tables,
        recommended=results.recommended,
        remarks=remarks(results),
    )
