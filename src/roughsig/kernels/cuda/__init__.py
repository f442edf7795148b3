"""The kernel on a GPU. `schedule` cuts tiles, `sources` fills them and `sweep` crosses them."""
