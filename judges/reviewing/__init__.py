"""``review``: which rows a person should label next, and which labels are likeliest to be wrong."""
