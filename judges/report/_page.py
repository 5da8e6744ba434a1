"""The report's page: an evaluation's tables, charts and worst mistakes, filled into page.html.

Importing this module imports Jinja and Matplotlib, which takes a while.
"""

from embedstore._io.urls import Location
from embedstore.photos._photos import PhotoFolders

from ..evaluation import _tables as tables
from ..evaluation import _winner
from ..evaluation._document import Document
from ..evaluation._evidence import Evidence
from ..evaluation._study import Study
from ..training._target import Task
from . import _charts
from ._giveaways import generator_giveaways
from ._html import write_page
from ._mistakes import worst_mistakes


def write_report(
    document: Document, study: Study, cells: list[Evidence], path: Location, folders: list[Location]
) -> None:
    """Write the page whole or not at all, with the photos that ``folders`` hold."""
    ranked, best, selection = _winner.ranked(cells), tables.winner(document), study.selection
    name, _ = _winner.ranking_metric(best)
    corrected = {name: document["best"][name], "intervals": best["intervals"] | {name: document["best"]["interval"]}}
    with _charts.chart_style():
        charts = _charts_of(ranked, study)
        bars = _charts.generators(best) if best["generators"] else None
    write_page(
        "page.html",
        path,
        selection=selection,
        document=document,
        tables=tables,
        best=best | corrected,
        best_row=[each.cell for each in cells].index(ranked[0].cell) + 1,
        charts=charts,
        bars=bars,
        giveaways=generator_giveaways(selection, study.seed),
        mistakes=worst_mistakes(ranked[0].trials, selection, PhotoFolders(folders)),
        folders=folders,
    )


def _charts_of(ranked: list[Evidence], study: Study) -> list[_charts.Chart | None]:
    target, feature, judges = study.target, ranked[0].cell.feature, _charts.by_judge(ranked)
    if target.task is Task.NUMBER:
        return [_charts.against_truth(ranked[0], target.column)]
    if target.task is Task.LABELS:
        return [_charts.roc(judges, None), _charts.by_pca_size(judges, 2)]
    positive = target.names[1] if target.is_binary else None
    return [
        _charts.roc(judges, positive),
        _charts.calibration(judges, positive),
        _charts.by_pca_size(judges, study.n_classes),
        _charts.scatter(study.read(feature), target.y, target.names, feature, study.seed),
    ]
