"""report.html: one file that needs no network and runs no script, since it may be opened inside a hospital."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from clinsim.report.advice import advise, cautions, score_command, search_warning
from clinsim.report.before_after import before_after
from clinsim.report.chart import notice_of
from clinsim.report.formatting import one_line
from clinsim.report.pictures import Picture
from clinsim.report.remarks import byline, failure_notice, remarks
from clinsim.report.side_tables import probe_warning
from clinsim.report.table import Table
from clinsim.results import Results


def to_html(results: Results, pictures: Sequence[Picture], tables: list[Table], bands_svg: bytes | None) -> str:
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
        change=before_after(results),
        one_line=one_line,
        bundle=bundle,
        command=score_command(Path(bundle)) if bundle else None,
        cautions=cautions(results),
        probe_warning=None if results.first_stage else probe_warning(advice.point),
        search_warning=search_warning(results, Path(bundle) if bundle else None),
        pictures=[one for one in pictures if one.views],
        bands_image=base64.b64encode(bands_svg).decode() if bands_svg else None,
        notice=notice_of(results),
        failure_notice=failure_notice(results),
        byline=byline(results),
        tables=tables,
        recommended=results.recommended,
        remarks=remarks(results),
    )
