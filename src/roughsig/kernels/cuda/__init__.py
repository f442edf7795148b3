"""The kernel on a GPU: `schedule` cuts pairs into tiles, `sources` fills them, `sweep` crosses them."""
