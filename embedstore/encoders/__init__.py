"""Encoders turn captions and photos into features.

``_registry`` lists the features by name. For each family, ``specs`` has what a job is planned from, and ``models``
has what then runs on a device. Only ``models`` imports torch.
"""
