"""Machinery that knows no mathematics: lanes, compiling, threads and autodiff bridges."""
