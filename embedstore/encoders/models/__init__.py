"""The torch side of each family in ``specs``. A module here is imported only when its model is needed."""
