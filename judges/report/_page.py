"""The report's page: an evaluation's tables, charts and worst mistakes, filled into page.html.

Importing this module imports Jinja and Matplotlib, which takes a while.
"""

from jinja2 import Environment, PackageLoader, StrictUndefined

from embedstore._io.atomic import whole_file
from embedstore._io.urls import Location
from embedstore.photos._photos import PhotoFolders

from ..evaluation import _tables as tables
from ..evaluation._document import Document
from ..evaluation._evidence import Evidence
from ..evaluation._study import Study
from . import _charts
from ._giveaways import generator_giveaways
from ._mistakes import worst_mistakes


def write_report(
    document: Document, study: Study, cells: list[Evidence], path: Location, folders: list[Location]
) -> None:
    """Write the page whole or not at all, with the photos that ``folders`` hold."""
    ranked = sorted(cells, key=lambda cell: -tables.merit(cell.figures))
    best, classes = ranked[0].figures, document["classes"]
    with _charts.chart_style():
        charts = (
            _charts_of_classes(ranked, study) if classes else [_charts.against_truth(ranked[0], document["target"])]
        )
        bars = _charts.generators(best) if best["generators"] else None
    mistakes = worst_mistakes(ranked[0].trials, study.selection, PhotoFolders(folders))
    write_page(
        "page.html",
        path,
        store=study.selection.stores[0].path.name,
        document=document,
        best=best,
        best_name=tables.cell_label(best),
        best_row=[cell.figures for cell in cells].index(best) + 1,
        scores=tables.scores(document),
        evidence=tables.evidence(document),
        comparisons=tables.comparisons(document),
        generators=tables.generators(document),
        confusions=tables.confusions(document, [best]),
        charts=[chart for chart in charts if chart],
        bars=bars,
        about_writers=study.selection.is_about_writers,
        number=tables.number,
        giveaways=generator_giveaways(study.selection, study.seed),
        mistakes=mistakes,
        missing_photos=sum(bool(each.image and not each.photo) for kind in mistakes.values() for each in kind),
        folders=folders,
    )


def _charts_of_classes(ranked: list[Evidence], study: Study) -> list[_charts.Chart | None]:
    classes, feature, judges = study.selection.classes, ranked[0].figures["feature"], _charts.by_judge(ranked)
    X = study.read(feature)
    rows, points = _charts.sample_in_two_dimensions(X, study.seed)
    return [
        _charts.roc(judges, classes),
        _charts.calibration(judges, classes),
        _charts.by_pca_size(judges, len(classes)),
        _charts.scatter(points, study.selection.codes[rows], classes, feature, joined=len(X.parts()) > 1),
    ]


def write_page(template: str, path: Location, **values: object) -> None:
    """Fill one of this folder's templates, in which all text is escaped, and write the page whole or not at all."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template(template).render(values)
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
