"""The rule of layout that import-linter's contracts, in pyproject.toml, cannot state."""

import grimp

SHARED_BY_ALL = "embedstore._arrays"


def private_to(module):
    """The package outside which ``module`` must not be imported, or None for a public module."""
    parts = module.split(".")
    for depth in range(len(parts) - 1, 0, -1):
        if parts[depth].startswith("_") and ".".join(parts[: depth + 1]) != SHARED_BY_ALL:
            return ".".join(parts[:depth])
    return None


def test_what_counts_as_private():
    assert private_to("judges.report._charts") == private_to("judges.report._charts.svg") == "judges.report"
    assert private_to("judges.report.page") is private_to("embedstore._arrays.lazy") is None


def test_a_private_module_is_imported_only_within_its_own_folder():
    graph = grimp.build_graph("cli", "judges", "embedstore", cache_dir=None)
    owners = {module: private_to(module) for module in graph.modules if private_to(module)}
    assert owners
    outside = [
        f"{importer} imports {module}"
        for module, owner in sorted(owners.items())
        for importer in graph.find_modules_that_directly_import(module)
        if not f"{importer}.".startswith(f"{owner}.")
    ]
    assert not outside, "\n".join(outside)
