"""The embedding job. Start at ``commands.embed``, whose numbered steps use these modules:

1. ``arguments`` checks the options, and ``engines`` chooses where the models will run.
2. ``_rows`` reads the input and merges it with the stored rows, and ``_photos`` finds each row's photo.
3. ``plan`` checks the features against the store, and ``_messages`` says what the job will write.
4. ``engines`` or ``_cluster`` loads the models, and ``_projections`` fits any PCA of their tokens.
5. ``_waves`` lays the rows out a wave at a time, as ``_items`` that are normalised, distinct and tokenised.
   ``_batches`` runs that ``_work`` through a model into blocks, and ``_commits`` makes them part of the store.

The parts of the last step overlap: a wave is planned while the one before it runs, and earlier blocks are written.
"""
