"""Tables of images and captions: reading, checking and merging them."""
