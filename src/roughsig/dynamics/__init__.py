"""Controlled differential equations, their expansions in signatures, and reservoirs."""

from roughsig.dynamics.equations import solve
from roughsig.dynamics.errors import BlowUpError
from roughsig.dynamics.fields import Readout, bracket, expand, transport
from roughsig.dynamics.reservoir import RandomizedSignature

__all__ = [
    "BlowUpError",
    "RandomizedSignature",
    "Readout",
    "bracket",
    "expand",
    "solve",
    "transport",
]
