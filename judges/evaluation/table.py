"""An evaluation as text."""

from . import sections
from .sections import Document, Section


def format_table(document: Document) -> str:
    """``document`` is what the JSON holds."""
    tables = [
        sections.scores(document),
        *sections.confusions(document, document["results"]),
        sections.evidence(document),
        *sections.generators(document),
        *sections.comparisons(document),
    ]
    paragraphs = [lines for table in tables for lines in ([table.title], _aligned(table), table.legend)]
    paragraphs += [document["notes"], [f"Warning: {warning}" for warning in document["warnings"]]]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _aligned(table: Section) -> list[str]:
    """Names flush left, and figures flush right."""
    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    return [
        "  ".join(
            text.ljust(widths[i]) if i < table.n_names else text.rjust(widths[i]) for i, text in enumerate(row)
        ).rstrip()
        for row in table.rows
    ]
