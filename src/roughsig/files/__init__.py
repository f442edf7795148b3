"""Read paths from files, and write results without ever leaving half a file."""

from roughsig.files.pathset import PathSet
from roughsig.files.read import read_paths

__all__ = ["PathSet", "read_paths"]
