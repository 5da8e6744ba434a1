"""The embedding job: plan the blocks, then fill those that are missing.

Start at ``commands.embed``, which calls ``plan`` and then an engine from ``run`` or ``cluster``.
"""
