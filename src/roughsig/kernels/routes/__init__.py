"""The routes to a kernel. Each is a small value that lifts paths, with a cost model.

A route lifts a path the same way whatever its partner, so Gram matrices stay positive
semidefinite, and one route can serve many machines.
"""
