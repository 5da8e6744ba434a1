"""For each family of pretrained models: its features' options and identities, its encoder, and its torch model."""
