"""The store: a table of rows, and features in immutable, checksummed blocks. docs/format.md describes its files.

Each line imports only from the lines below it:

    repairing                       repair
    _lost_chunks, _guessing         working out a lost index; undoing one wrong byte
    copying, inspection, derived    copy; verify and info; stored reductions
    store, _upgrading, _copies      the public Store, open and create; old stores in the new format; the mirror's state
    batches                         shuffled batches for a training loop
    catalogue                       an open store's rows, features and views, for the rest of the project
    locations                       from a user's path to a form on a back end; drafts
    reader, writer, views, rows     checked reads; commits; names to features; the table as Parquet
    forms, _hdf5                    the key and byte range of each chunk, in Zarr and in HDF5
    _remote                         the back end for stores at URLs
    backends, manifest              get, put and list bytes by key; the manifest and the journal
    format                          the record of a feature, and its chunks
"""
