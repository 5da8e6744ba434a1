"""``evaluate``, from its arguments to its outputs. It stands above both the evaluation and its report."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from joblib import cpu_count

from embedstore import InputError, Store
from embedstore._arrays.ranges import whole_number
from embedstore._io.urls import Location
from embedstore.photos._photos import Folders, check_folders, image_folders
from embedstore.store._locations import PathLike
from embedstore.table._where import Where
from embedstore.table._writing import write_csv

from .classifiers._base import DEFAULT_MEMORY, memory_budget
from .evaluation._evidence import cell_evidence, ranked
from .evaluation._fitting import Cell, Grid
from .evaluation._result import CellName, Evaluation, find_pairs
from .evaluation._study import Study
from .training._arguments import Sizes, checked_output, open_store, pca_sizes
from .training._estimators import Judges, can_be_saved, make_classifier, name_judges, regresses
from .training._recommended import default_features, default_judges, is_from_the_thesis
from .training._selection import select
from .training._target import Label
from .training._train import train


def evaluate(
    store: Store | PathLike,
    features: str | Iterable[str] | None = None,
    judges: Judges = None,
    *,
    pca: Sizes = None,
    trials: int | None = None,
    seed: int = 0,
    target: str = "label",
    group: str | None = None,
    positive: Label | None = None,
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
    save: PathLike | None = None,
    memory: int | str = DEFAULT_MEMORY,
    jobs: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """Train and test every combination of a feature, a PCA size and a judge (a "cell") on the same splits.

    A cell that cannot run is left out, with a note. Each cell's held-out scores are cached, so that a later run fits
    only its new cells, and those of a classifier whose code is your own.

    Parameters
    ----------
    store : Store or path
        The rows and their features. It is only read.
    features : str or list of str, optional
        Stored features, views or ``a+b`` joins. By default, the recommended ones that the store holds.
    judges : str, estimator, list or dict, optional
        Names, with options as in ``"linear-svm:C=10"``, or scikit-learn classifiers, which are copied. A dict gives
        them names of your own. By default, the thesis's four for its features, ``kernel-svm`` for ``style``,
        ``fast`` for ``words``, and for any other ``logistic``, with ``kernel-svm`` while that is exact.
    pca : int or list, optional
        Numbers of components, with None for the unreduced feature. Each split fits its own PCA.
    trials : int, optional
        The number of splits. By default 5 that each hold out a quarter of the groups, or 1 with ``split`` or ``test``.
    seed : int
        Decides the splits, and the judges' random draws.
    target : str
        The column to predict. The judge ``"ridge"`` predicts it as a number, and is the default if the column holds
        numbers of which some are too rare to be classes. A column of lists has several labels in a row, and takes
        ``"logistic"``. Rows where it is blank are left out, and counted.
    group : str, optional
        Rows that share a value in this column stay on one side. By default ``image``, or without it the caption.
    positive : str, bool or number, optional
        The class to be found, which false positives and average precision refer to. Of two classes it is by default
        ``machine``, True or 1; without those, the figures are of the later class in sorted order.
    where : dict, str, list of str or mask, optional
        The rows to use, as ``{"source": ["human", "blip"]}``, ``"source!=git"``, ``"score>0.5"``, or a Boolean for
        each row of the store, followed by those of ``test``.
    split : str, optional
        A column of train, restval, val and test, to use in place of random splits: by default ``split``, if there is
        one. "none" ignores it. Several cells are compared on its val rows, and only the best is scored on test.
    test : Store or path, optional
        Another store to test on, after training on the rows of this one that :func:`train` would use.
    leave_one_out : bool
        Also test on each generator (``source``) after training without it.
    compare : list of pairs
        Cells, named as for :meth:`Evaluation.compare`, whose differences join the output.
    calibrate : bool
        Give a calibration error to judges without ``predict_proba`` too, at five more fits a trial. With more than
        two classes, measure every judge as :func:`train` would calibrate it, except that the five fits share the
        split's PCA. No verdict changes.
    thesis : bool
        Leave classes unweighted, standardise columns before PCA, and use the thesis's four judges by default.
    shuffle_labels : bool
        Run a control, in which every judge should be at chance.
    predictions : path, optional
        A CSV file to write ``Evaluation.predictions`` to.
    report : path, optional
        An HTML file to write, which works offline. It implies ``calibrate``.
    images : path or list of paths, optional
        The folders of the photos that the report shows.
    save : path, optional
        A file in which to save the best cell's judge, as :func:`train` makes it.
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
    if test is not None and str(split).lower() not in ("none", "false"):
        raise InputError("`split` and `test` each say which rows to test on. Give one of them.")
    if save is not None and (thesis or shuffle_labels):
        raise InputError("`save` trains as `train` does, which would not be that of `thesis` or `shuffle_labels`.")
    if images and report is None:
        raise InputError("`images` only finds the photos for a report. Add `report`, or drop it.")
    check_folders(folders := image_folders(images))
    stores, outputs = [open_store(each) for each in (store, test) if each is not None], dict[str, Location]()
    for name, path in {"predictions": predictions, "report": report, "save": save}.items():
        if path is not None:
            outputs[name] = checked_output(path, [*(each.path for each in stores), *outputs.values()], f"`{name}`")
    if report is not None:
        from .report._page import write_report  # slow to import, so only when asked; but before the work
    named = name_judges(judges)
    listed = features if isinstance(features, Iterable) and not isinstance(features, str) else [features]
    stored = [name for name in listed if name is not None and stores[0].parts(name)]  # `parts` refuses any other
    features = list(dict.fromkeys(stored)) or default_features(stores, list(named.values()))

    # 2. Choose the rows, split them, and list the cells with their classifiers.
    selection = select(stores, target, group, where, split, positive, regresses(named.values()))
    study = on_test = Study(selection, trials, seed, shuffle_labels, leave_one_out)
    cells, n_rows = {}, max(len(each.train) for each in study.splits)
    for feature, size in product(features, sizes):
        as_thesis = thesis or is_from_the_thesis(feature)
        usual = default_judges(stores[0], feature, size, study.target.task, n_rows, memory, as_thesis)
        for name, judge in (named or name_judges(usual)).items():
            cells[Cell(feature, size, name)] = make_classifier(judge, study.target, weighted=not thesis)
    pairs = find_pairs(compare, list(cells))
    if save is not None and (foreign := [cell.judge for cell in cells if not can_be_saved(cells[cell])]):
        raise InputError(f"{foreign[0]} cannot be saved: a judge file holds only this package's judges. Drop `save`.")

    # 3. Train and test each cell on every split. If val rows pick the best, it alone is scored on the test rows.
    if len(cells) > 1 and study.can_validate:
        study = replace(study, on_validation=True)
    grid = Grid(study, cells, standardize=thesis, calibrate=calibrate or report is not None, memory=memory, jobs=jobs)
    evidence = {cell: cell_evidence(study, cell, fits) for cell, fits in grid.fit(progress).items()}
    best, tested = ranked(evidence.values())[0].cell, None
    if study.on_validation:
        fits = replace(grid, study=on_test, cells={best: cells[best]}).fit(progress)[best]
        tested = cell_evidence(on_test, best, fits)
    notes = study.notes(features) + [f"Left out {c}: {grid.failures[c]}" for c in cells if c not in evidence]
    if thesis:
        notes.append("As in the thesis, classes are unweighted and columns are standardised before PCA.")
    result = Evaluation(study, evidence, tested, pairs, notes)

    # 4. Write the files that were asked for.
    if predictions is not None:
        write_csv(result.predictions, outputs["predictions"])
    if report is not None:
        write_report(json.loads(result.to_json()), study, ranked(evidence.values()), outputs["report"], folders)
    if save is not None:
        rows = where if test is None else np.isin(range(len(stores[0])), selection.table.index)
        train_alike = partial(train, target=target, group=group, where=rows, split=split, positive=positive, seed=seed)
        judge = named.get(best.judge, best.judge)
        train_alike(stores[0], best.feature, judge, pca=best.pca, memory=memory, progress=progress).save(save)
    return result
