"""Linear combinations of words: the functions of a path that are linear in its signature."""

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import traceable
from roughsig.algebra.checks import coordinates, depth_from
from roughsig.algebra.words import TIME, Word, checked_mode, checked_word, position, word_product
from roughsig.paths.gate import integer
from roughsig.paths.transforms import beside


@dataclass(frozen=True)
class Functional:
    """A linear combination of words, as a mapping from each word to its coefficient.

    The empty word is the constant 1. Functionals add, and multiply so that (f g)(S) = f(S) g(S): by
    the shuffle product or, given the `mode` of a semimartingale signature, by its quasi-shuffle.

    >>> x, y = Functional.variables(2)
    >>> x * y
    Functional({(0, 1): 1.0, (1, 0): 1.0})
    """

    terms: Mapping[Word, float]
    mode: str | None = None
    __array_ufunc__ = None  # so that a NumPy number times a functional comes here

    def __post_init__(self) -> None:
        if not isinstance(self.terms, Mapping):
            raise TypeError(f"terms must map words to coefficients, not be {self.terms!r}")
        if self.mode is not None:
            checked_mode(self.mode)
        pairs = [(_word(word, self.mode), float(c)) for word, c in self.terms.items()]
        if not all(math.isfinite(c) for _, c in pairs):
            raise ValueError("the coefficients of a functional must be finite")
        object.__setattr__(self, "terms", _collect(pairs))

    @classmethod
    def variables(cls, channels: int, mode: str | None = None) -> list["Functional"]:
        """The increment X - X_0 of each channel; given a `mode`, that of time comes first."""
        channels = integer(channels, "channels")
        letters = [(i,) for i in range(channels + 1)] if mode else range(channels)
        return [cls({(letter,): 1}, mode) for letter in letters]

    @property
    def depth(self) -> int:
        """The least depth of a signature that it applies to."""
        weights = (sum(map(len, word)) if self.mode else len(word) for word in self.terms)
        return max(weights, default=0)

    def __call__(self, signatures: Any, words: int | Sequence[Word]) -> Any:
        """Its value on signatures, whose coordinates are these `words`.

        For the output of `signature` at a depth, the number of channels will do instead.
        """
        return _evaluate(tuple(self.terms.items()), self.mode, signatures, words)

    def coefficients(self, words: Sequence[Word]) -> np.ndarray:
        """As a vector on these words. List the empty word too if there is a constant term."""
        vector = np.zeros(len(words))
        vector[self._columns(self.terms, words)] = list(self.terms.values())
        return vector

    def _columns(self, used: Iterable[Word], words: Sequence[Word]) -> list[int]:
        index = {tuple(word): k for k, word in enumerate(words)}
        try:
            return [index[word] for word in used]
        except KeyError as error:
            raise ValueError(
                f"the functional has the word {error}, which is not among those given; it needs "
                f"depth {self.depth}"
            ) from None

    def integral(self, against: "Functional") -> "Functional":
        """Its integral against another functional, along the path: Ito's, given a `mode`."""
        return self._sum(
            ((*word, v[-1]), a * b * count)
            for v, b in self._lift(against).terms.items()
            if v
            for u, a in self.terms.items()
            for word, count in word_product(u, v[:-1], self.mode).items()
        )

    def _sum(self, pairs: Iterable[tuple[Word, float]]) -> "Functional":
        return Functional(_collect(pairs), self.mode)

    def _lift(self, other: Any) -> "Functional":
        if isinstance(other, numbers.Real):
            return Functional({(): float(other)}, self.mode)
        if not isinstance(other, Functional):
            raise TypeError(f"a functional combines with numbers and functionals, not {other!r}")
        if other.mode != self.mode:
            raise ValueError(f"functionals of modes {self.mode!r} and {other.mode!r} do not mix")
        return other

    def __add__(self, other: Any) -> "Functional":
        return self._sum([*self.terms.items(), *self._lift(other).terms.items()])

    def __mul__(self, other: Any) -> "Functional":
        return self._sum(
            (word, a * b * count)
            for v, b in self._lift(other).terms.items()
            for u, a in self.terms.items()
            for word, count in word_product(u, v, self.mode).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Functional":
        return self * -1

    def __sub__(self, other: Any) -> "Functional":
        return self + -self._lift(other)

    def __rsub__(self, other: Any) -> "Functional":
        return -self + other

    def __truediv__(self, number: float) -> "Functional":
        return self._sum((word, c / number) for word, c in self.terms.items())

    def __pow__(self, power: int) -> "Functional":
        return math.prod([self] * integer(power, "the power", 0), start=self._lift(1))

    def __repr__(self) -> str:
        return f"Functional({self.terms}{f', mode={self.mode!r}' if self.mode else ''})"


def shuffle(u: Word, v: Word, mode: str | None = None) -> Functional:
    """The shuffle product of two words or, given a `mode`, their quasi-shuffle."""
    return Functional({_word(u, mode): 1}, mode) * Functional({_word(v, mode): 1}, mode)


def deconcatenate(word: Word) -> list[tuple[Word, Word]]:
    """Every (u, v) with uv = word. Chen's product of a and b is the sum of a[u] b[v] over them."""
    return [(tuple(word[:k]), tuple(word[k:])) for k in range(len(word) + 1)]


def antipode(word: Word) -> Functional:
    """The word reversed, with sign (-1)^length: what reads that word off the inverse signature."""
    return Functional({_word(word, None)[::-1]: (-1) ** len(word)})


@traceable
def _evaluate(terms: Any, mode: str | None, signatures: Any, words: Any) -> Any:
    """It takes a functional's parts, since `torch.compile` cannot pass a mapping to a node."""
    s, f = coordinates(signatures, "signatures"), Functional(dict(terms), mode)
    used = [word for word in f.terms if word]
    if hasattr(words, "__len__") or mode:
        if not hasattr(words, "__len__") or len(words) != s.shape[-1]:
            raise ValueError(f"words must list the {s.shape[-1]} coordinates of the signatures")
        columns = f._columns(used, words)
    else:
        channels = integer(words, "channels")
        if f.depth > (depth := depth_from(s.shape[-1], channels, None, "signatures")):
            raise ValueError(f"the functional needs depth {f.depth}, but they have depth {depth}")
        columns = [position(checked_word(w, channels, "a word"), channels) for w in used]
    weights = beside(np.array([f.terms[word] for word in used]), s, s.dtype)
    return s[..., np.array(columns, np.int64)] @ weights + f.terms.get((), 0.0)


def _collect(pairs: Iterable[tuple[Word, float]]) -> dict[Word, float]:
    total: defaultdict[Word, float] = defaultdict(float)
    for word, coefficient in pairs:
        total[word] += coefficient
    return {word: total[word] for word in sorted(total, key=lambda w: (len(w), w)) if total[word]}


def _word(word: Any, mode: str | None) -> Word:
    if mode is None:
        return checked_word(word, math.inf, "a word")
    if not isinstance(word, tuple | list) or not all(isinstance(a, tuple | list) for a in word):
        raise TypeError(f"a word must be a tuple of letters, such as ((1,), (1, 1)), not {word!r}")
    letters = tuple(tuple(sorted(checked_word(a, math.inf, "a letter"))) for a in word)
    for a in letters:
        if not a or (0 in a and a != TIME) or (mode == "continuous" and len(a) > 2):
            raise ValueError(f"{a} is not a letter in {mode} mode")
    return letters
