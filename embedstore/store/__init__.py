"""The store: a table of rows, and features in immutable, checksummed blocks. docs/format.md describes its files.

Each line imports only from the lines below it:

    copying, importing, labelling   copy, import and label
    verifying, inspection           verify and repair; info
    derived, pruning                stored reductions; taking rows out
    store                           Store, open and create
    values, batches, locations      a user's arrays, and appends; batches for training; from a path to a form
    views, writer                   from names to lazy features; commits
    pooling, upgrading              one vector for a sequence; from format 1 to the newest
    reader, rows, hdf5              checked reads; the table as Parquet; the two HDF5 forms
    forms, backends                 the key and byte range of each chunk; bytes by key, on a disk or at a URL
    manifest, format                the manifest and the journal; the record of a feature, and its chunks
"""
