"""Putting the page together. Importing this imports Jinja and Matplotlib."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from embedstore.table.photos import PhotoFolders
from embedstore.table.writing import whole_file

from ..evaluation import tables as sections
from ..evaluation.result import Evaluation
from . import _charts as charts
from ._charts import chart_style, sample_in_two_dimensions
from ._mistakes import worst_mistakes


def write_report(evaluation: Evaluation, path: Path, folders: list[Path]) -> None:
    """Write the page whole or not at all, with the photos that ``folders`` hold."""
    document, study, runs = evaluation._document(), evaluation._study, evaluation._runs
    ranked = sorted(document["results"], key=lambda cell: -cell["balanced_accuracy"])
    best, classes = ranked[0], document["classes"]
    rows, points = sample_in_two_dimensions(study.read(best["feature"]), study.seed)
    with chart_style():
        drawn = [
            charts.roc(ranked, runs, classes),
            charts.calibration(ranked, runs, classes),
            charts.by_pca_size(ranked, len(classes)),
            charts.scatter(points, study.selection.codes[rows], classes, best["feature"]),
        ]
        bars = charts.generators(best) if best["generators"] else None
    mistakes = worst_mistakes(runs[sections.cell_of(best)], study.selection, PhotoFolders(folders))
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = pages.get_template("page.html").render(
        store=study.store.path.name,
        document=document,
        best=best,
        best_name=sections.described(best),
        best_row=document["results"].index(best) + 1,
        scores=sections.scores(document),
        evidence=sections.evidence(document),
        comparisons=sections.comparisons(document),
        generators=sections.generators(document),
        confusions=sections.confusions(document, [best]),
        charts=drawn,
        bars=bars,
        mistakes=mistakes,
        lacking=sum(bool(each.image and not each.photo) for kind in mistakes.values() for each in kind),
        folders=folders,
    )
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
