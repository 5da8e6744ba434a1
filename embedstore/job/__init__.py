"""The embedding job. Start at ``commands.embed``, whose steps are these modules, in order:

- ``_rows`` reads the input and merges it with the stored rows, and ``_photos`` finds each row's photo.
- ``plan`` checks the features against the store, and says what the job will write.
- ``_waves`` lays the rows out a wave at a time, as ``_items`` that are normalised, distinct and tokenised.
- ``engines`` and ``_cluster`` hold the models, and ``_batches`` runs their ``_work`` through them, into blocks.
- ``_commits`` makes each wave and its blocks part of the store.

The last three steps overlap: a wave is planned while the one before it runs, and earlier blocks are written.
"""
