"""Encoders turn captions and photos into features.

``_registry`` lists the features by name. Each family of pretrained models has one file in ``models``, the only
package here that imports torch.
"""
