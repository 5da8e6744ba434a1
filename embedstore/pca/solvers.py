"""Choosing a solver by shape and memory."""

from ..errors import InputError
from ..sizes import format_size
from . import covariance_solver, gram_solver, randomized_solver

LEAST_MEMORY = {
    "covariance": covariance_solver.least_memory,
    "gram": gram_solver.least_memory,
    "randomized": randomized_solver.least_memory,
}
_ALWAYS_ALLOWED = 64_000_000  # a few blocks of a feature, which any pass holds


def choose_solver(solver: str, n_rows: int, n_columns: int, k: int, memory: int) -> str:
    """The cheaper exact solver if it fits ``memory``, or else the randomised one. Checks a named one."""
    needs = {name: least(n_rows, n_columns, k) for name, least in LEAST_MEMORY.items()}
    if solver == "auto":
        exact = ["covariance", "gram"] if n_columns <= n_rows else ["gram", "covariance"]
        fitting = [name for name in [*exact, "randomized"] if needs[name] <= memory]
        solver = fitting[0] if fitting else min(needs, key=needs.__getitem__)
    if not allows(memory, needs[solver]):
        raise InputError(
            f"PCA of {n_rows:,} rows and {n_columns:,} columns needs {format_size(needs[solver])} with the "
            f"{solver} solver, but memory is {format_size(memory)}. Allow more memory, or reduce a "
            "sequence's tokens first (--token-dims)."
        )
    return solver


def allows(memory: int, need: int) -> bool:
    return need <= max(memory, _ALWAYS_ALLOWED)


def check_components(k: int, n_rows: int, n_columns: int) -> None:
    if k > min(n_rows, n_columns):
        raise InputError(
            f"{n_rows:,} rows of {n_columns:,} columns cannot give {k:,} components. "
            f"Ask for at most {min(n_rows, n_columns):,}."
        )
