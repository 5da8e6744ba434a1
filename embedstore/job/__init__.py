"""The embedding job. Start at ``_commands.embed``, whose numbered steps use these modules:

1. ``_engines`` chooses where the models will run: in this process, or on a cluster.
2. ``_rows`` merges the input with the stored rows, and sets aside those whose photo is bad.
3. ``_plan`` checks the features against the store, and says what the job will write.
4. ``_waves`` lays the rows out a wave at a time, as ``_items`` that are normalised, distinct and tokenised.
5. ``_batches`` runs the items through a model into blocks, which ``_waves`` commits to the store.

The last two steps overlap: a wave is planned while the one before it runs, and earlier blocks are written.
``_encoding.encode`` runs the same items and batches into arrays, with no store.
"""
