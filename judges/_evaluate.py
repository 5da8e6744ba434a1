"""``evaluate``, from its arguments to its outputs. It stands above both the evaluation and its report."""

from collections.abc import Iterable
from itertools import product

from joblib import cpu_count

from embedstore import InputError, Store
from embedstore._arrays.ranges import whole_number
from embedstore._io.urls import Location
from embedstore.photos._photos import Folders, check_folders, image_folders
from embedstore.store._locations import PathLike
from embedstore.table._where import Where
from embedstore.table._writing import write_csv

from .classifiers._base import DEFAULT_MEMORY, memory_budget
from .evaluation._document import describe
from .evaluation._evidence import cell_evidence
from .evaluation._fitting import Cell, Grid
from .evaluation._result import CellName, Evaluation, find_pairs
from .evaluation._study import Study
from .training._arguments import Names, Sizes, checked_output, feature_names, open_store, pca_sizes
from .training._estimators import Judges, make_classifier, name_judges, regresses
from .training._recommended import default_features, default_judge, default_judges
from .training._selection import select


def evaluate(
    store: Store | PathLike,
    features: Names = None,
    judges: Judges = None,
    *,
    pca: Sizes = None,
    trials: int | None = None,
    seed: int = 0,
    target: str = "label",
    group: str | None = None,
    where: Where = None,
    split: str | None = None,
    test: Store | PathLike | None = None,
    leave_one_out: bool = False,
    compare: Iterable[tuple[CellName, CellName]] = (),
    calibrate: bool = False,
    thesis: bool = False,
    shuffle_labels: bool = False,
    predictions: PathLike | None = None,
    report: PathLike | None = None,
    images: Folders = None,
    memory: int | str = DEFAULT_MEMORY,
    jobs: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """Train and test every combination of a feature, a PCA size and a judge (a "cell") on the same splits.

    Parameters
    ----------
    store : Store or path
        The rows and their features. It is only read.
    features : str or list of str, optional
        Stored features, views or ``a+b`` joins. By default, the recommended ones that the store holds.
    judges : str, estimator, list or dict, optional
        Names, with options as in ``"linear-svm:C=10"``, or scikit-learn classifiers, which are copied. A dict gives
        them names of your own. By default, those recommended for each feature. If no feature is named either,
        the judge that :func:`train` saves by default is among them, or else is added as the last cell.
    pca : int or list, optional
        Numbers of components, with None for the unreduced feature. Each split fits its own PCA.
    trials : int, optional
        The number of splits. By default 5 that each hold out a quarter of the groups, or 1 with ``split`` or ``test``.
    seed : int
        Decides the splits, and the judges' random draws.
    target : str
        The column to predict. The judge ``"ridge"`` predicts it as a number, and is the default if the column holds
        numbers of which some are too rare to be classes.
    group : str, optional
        Rows that share a value in this column stay on one side. By default ``image``, or without it the caption.
    where : dict, str or list of str, optional
        The rows to use, as ``{"source": ["human", "blip"]}`` or ``"source=human,blip"``.
    split : str, optional
        A column of train, restval, val and test, to use in place of random splits.
    test : Store or path, optional
        Another store to test on, after training on all of this one.
    leave_one_out : bool
        Also test on each generator (``source``) after training without it.
    compare : list of pairs
        Cells, named as for :meth:`Evaluation.compare`, whose differences join the output.
    calibrate : bool
        Give a calibration error to judges without ``predict_proba`` too, at five more fits a trial. With more than
        two classes, measure every judge as :func:`train` would calibrate it, except that the five fits share the
        split's PCA. No verdict changes.
    thesis : bool
        Leave classes unweighted, standardise columns before PCA, and add no cell for the judge of :func:`train`.
    shuffle_labels : bool
        Run a control, in which every judge should be at chance.
    predictions : path, optional
        A CSV file to write ``Evaluation.predictions`` to.
    report : path, optional
        An HTML file to write, which works offline. It implies ``calibrate``.
    images : path or list of paths, optional
        The folders of the photos that the report shows.
    memory : int or str
        The limit for all arrays together, in bytes or as ``"4GB"``. Cells that need more are approximated.
    jobs : int, optional
        The most fits to run at once; by default, one for each core. Results do not depend on it.
    progress : bool
        Show a bar on standard error.

    Returns
    -------
    Evaluation
        Each cell's figures, with their intervals and any reasons to doubt them.

    Examples
    --------
    >>> import numpy as np, pandas as pd, embedstore, judges
    >>> rows = pd.DataFrame({"image": [f"{n // 2}.jpg" for n in range(40)], "label": ["human", "machine"] * 20})
    >>> store = embedstore.create("toy.zarr", rows)
    >>> _ = store.add("x", np.random.default_rng(0).normal(size=(40, 3)) + np.tile([[0], [9]], (20, 1)))
    >>> result = judges.evaluate(store, "x", "naive-bayes", pca=[None, 2], trials=2)
    >>> [(cell["pca"], cell["balanced_accuracy"]) for cell in result.results]
    [(None, 1.0), (2, 1.0)]
    """
    # 1. Check the arguments, so that a mistake costs no work.
    trials = None if trials is None else whole_number("`trials`", trials, 1)
    jobs = cpu_count() if jobs is None else whole_number("`jobs`", jobs, 1)
    seed, sizes, memory = whole_number("`seed`", seed, 0), pca_sizes(pca), memory_budget(memory)
    if split is not None and test is not None:
        raise InputError("`split` and `test` each say which rows to test on. Give one of them.")
    stores, folders = [open_store(each) for each in (store, test) if each is not None], image_folders(images)
    predictions, report = _checked_outputs(predictions, report, folders, [each.path for each in stores])
    if report is not None:
        from .report._page import write_report  # slow to import, so only when asked; but before the work
    named_features, named_judges = feature_names(features), name_judges(judges)
    features = named_features or default_features(stores, list(named_judges.values()))

    # 2. Choose the rows, and split them.
    selection = select(stores, target, group, where, split, regresses(named_judges.values()))
    study = Study(selection, trials, seed, shuffle_labels, leave_one_out)

    # 3. List the cells, then train and test each on every split.
    cells, numeric = {}, not selection.classes
    for feature, size in product(features, sizes):
        for name, judge in (named_judges or name_judges(default_judges(stores[0], feature, numeric))).items():
            cells[Cell(feature, size, name)] = make_classifier(judge, selection.classes, weighted=not thesis)
    if not (named_features or named_judges or thesis) and None in sizes and len(features) == 1:
        # The defaults include the judge that `train` saves by default.
        name = default_judge(features[0], numeric)
        cells.setdefault(Cell(features[0], None, name), make_classifier(name, selection.classes))
    pairs = find_pairs(compare, list(cells))
    grid = Grid(study, cells, standardize=thesis, calibrate=calibrate or report is not None, memory=memory, jobs=jobs)
    outcomes = grid.fit(progress)

    # 4. Work out the figures, their intervals and the warnings.
    notes = [*selection.notes, *dict.fromkeys(note for name in features for note in study.notes_on(name))]
    if thesis:
        notes.append("As in the thesis, classes are unweighted and columns are standardised before PCA.")
    if shuffle_labels:
        notes.append("The labels were shuffled, as a control: every judge should be at chance.")
    evidence = {cell: cell_evidence(study, fits) for cell, fits in outcomes.items()}
    document = describe(study, evidence, pairs, notes)
    result = Evaluation(document, selection, evidence)

    # 5. Write the files that were asked for.
    if predictions is not None:
        write_csv(result.predictions, predictions)
    if report is not None:
        write_report(document, study, list(evidence.values()), report, folders)
    return result


def _checked_outputs(
    predictions: PathLike | None, report: PathLike | None, folders: list[Location], stores: list[Location]
) -> tuple[Location | None, Location | None]:
    """The paths of the predictions and of the report, if each can be written and the photos' folders exist."""
    table = None if predictions is None else checked_output(predictions, stores, "`predictions`")
    page = None if report is None else checked_output(report, stores, "`report`")
    if table and page and table.resolve() == page.resolve():
        raise InputError(f"`predictions` and `report` both name {report}. Give each a file of its own.")
    if folders and report is None:
        raise InputError("`images` only finds the photos for a report. Add `report`, or drop it.")
    check_folders(folders)
    return table, page
