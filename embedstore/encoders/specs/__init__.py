"""Each feature's options, shape, identity and tokens. Nothing here imports torch or reads a model's weights."""
