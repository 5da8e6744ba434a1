"""Commands that need both an embedding store and a judge: the demo, scoring and comparing captioners."""
