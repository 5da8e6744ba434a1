"""The store: a table of rows, and features in immutable, checksummed blocks. docs/format.md describes its files.

Each line imports only from the lines below it:

    repairing                       repair
    copying, inspection             copy; verify and info
    derived, pruning                stored reductions; taking rows out
    store, copies                   Store, open and create; the state of the mirror
    batches                         shuffled batches for a training loop
    locations                       from a user's path to a form on a back end; drafts
    writer, upgrading               commits; from format 1 to the newest
    views, pooling                  from names to lazy features
    reader, rows                    checked reads; the table as Parquet
    forms, hdf5                     the key and byte range of each chunk, in Zarr and in HDF5
    remote                          the back end for stores at URLs
    backends, manifest              get, put and list bytes by key; the manifest and the journal
    format                          the record of a feature, and its chunks
"""
