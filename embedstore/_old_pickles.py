"""Lets pickles from earlier releases find the classes that have moved since, in ``embedstore`` and ``judges``.

A pickle names each class by its module, and loading it imports that module. ``MovedClassFinder`` answers for the
modules below, whether or not they still exist. A class is imported from its new place only when it is asked for.
"""

from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# For each old module, its pickled classes and where they are now.
MOVED = {
    "embedstore.captioners.folder": {"Record": "embedstore.captioners._files.Record"},
    "embedstore.captioners.network": {"Network": "embedstore.captioners._network.Network"},
    "embedstore.captioners.vocabulary": {"Vocabulary": "embedstore.captioners._data.Vocabulary"},
    "embedstore.lazy": {"Block": "embedstore._arrays.lazy.Block", "Join": "embedstore._arrays.lazy.Join"},
    "embedstore.pca.fits": {"Fit": "embedstore.pca.estimator.Fit"},
    "embedstore.pca.moments": {"Moments": "embedstore._arrays.moments.Moments"},
    "embedstore.pca.scatter": {"Scatter": "embedstore._arrays.moments.Scatter"},
    "embedstore.pca.solution": {"Solution": "embedstore.pca.solvers.Solution"},
    "judges.classifiers.boosting": {"GradientBoosting": "judges.GradientBoosting"},
    "judges.classifiers.dnn": {"DNN": "judges.DNN"},
    "judges.classifiers.forest": {"RandomForest": "judges.RandomForest"},
    "judges.classifiers.held": {"HeldRows": "judges.classifiers.rows.MemoryRows"},
    "judges.classifiers.kernel_svm": {"KernelSVM": "judges.KernelSVM"},
    "judges.classifiers.kernels": {"SumKernel": "judges.classifiers._sum_kernel.SumKernel"},
    "judges.classifiers.logistic": {"Logistic": "judges.Logistic"},
    "judges.classifiers.naive_bayes": {"NaiveBayes": "judges.NaiveBayes"},
    "judges.classifiers.nodes": {"Nodes": "judges.classifiers.trees._Nodes"},
    "judges.classifiers.parts": {"Parts": "judges.classifiers.scaling.Parts"},
    "judges.classifiers.scaling": {"Scaling": "judges.classifiers.scaling.UniformScaler"},
    "judges.classifiers.stacking": {"Stack": "judges.classifiers.kernel._Stacking"},
    "judges.classifiers.tree": {"DecisionTree": "judges.DecisionTree"},
}


class MovedClassFinder:
    """An entry for ``sys.meta_path`` that gives each module in ``MOVED`` its old class names."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


class _Loader(SourceFileLoader):
    """Runs the module's file if it still has one, and adds a fallback for the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        def moved_class(name: str) -> type:
            if name not in MOVED[self.name]:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            new_module, _, new_name = MOVED[self.name][name].rpartition(".")
            return getattr(import_module(new_module), new_name)

        vars(module)["__getattr__"] = moved_class
        if self.path:
            super().exec_module(module)
