"""Where a store's files are, for tests that look at them or damage them."""

from embedstore.store.locations import open_form


def chunk_file(path, chunk):
    return path.parent / open_form(path).chunk_key(chunk)


def records_folder(path):
    return path.parent / open_form(path).records
