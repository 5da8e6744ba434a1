"""What ``train`` prints: the judge, what it was trained on, and how it did on held-out groups."""

from ..classifiers.state import State
from .decisions import least_rate


def summary(state: State) -> str:
    record, classes = state["training"], state["classes"]
    figures = record["held_out"]
    pca = f", reduced to {len(state['pca/axes']):,} components" if "pca/axes" in state else ""
    counts = ", ".join(f"{count:,} {name}" for name, count in record["classes"].items())
    lines = [
        f"Judge:      {state['judge']} on {state['recipe']['feature']}{pca}",
        f"Trained on: {record['n_rows']:,} rows ({counts}), in {record['n_groups']:,} groups by {record['group']}",
        f"Held out:   balanced accuracy {figures['balanced_accuracy']:.1%}, AUROC {figures['auroc']:.3f}",
    ]
    if len(classes) == 2:
        first, second = classes
        lines += [
            f"            {figures['false_positive_rate']:.1%} of {first} rows called {second}, "
            f"{figures['false_negative_rate']:.1%} of {second} rows called {first}",
            f"            enough {first} rows for --max-fpr {least_rate(len(state['negatives'])):g} or more",
        ]
    if record["approximate"]:
        lines.append("The fit is approximate: an exact one takes more --memory.")
    if not record["converged"]:
        lines.append("The judge reached its limit of iterations before converging.")
    return "\n".join(lines + record["notes"])
