"""Limits on input, all far above real use. docs/data.md lists them."""

CAPTION_CHARACTERS = 1 << 17
LINE_CHARACTERS = 1 << 24
WORKBOOK_BYTES = 2 * 10**9
PHOTO_BYTES = 10**9
