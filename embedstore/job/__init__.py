"""The embedding job. Start at ``_commands.embed``, whose numbered steps use these modules:

- ``_plan`` merges the input with the stored rows, checks the features against the store, and says what it will write.
- ``_waves`` lays the rows out a wave at a time, as ``_items`` that are normalised, distinct and tokenised.
- ``_engines`` holds the models, in this process or on a cluster.
- ``_batches`` runs the items through a model into blocks, which ``_waves`` commits to the store.

These overlap: a wave is planned while the one before it runs, and earlier blocks are written.
``_encoding.encode`` runs the same items and batches into arrays, with no store.
"""
