"""The columns that have a plain meaning, by feature."""

COLUMN_NAMES: dict[str, tuple[str, ...]] = {}
