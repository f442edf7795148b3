"""Price and hedge European and Asian calls by one linear regression on semimartingale signatures.

    python examples/option_pricing.py [--plot option_pricing.png]

In jump mode a word that ends in the letter [1] is the gain from holding its prefix. So regressing a
payoff on these words gives a price, the intercept, and a strategy that replicates it. The strategy
is judged on fresh paths, beside the delta hedge that knows the model.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

import roughsig as rs
from roughsig.algebra import Functional, SemimartingaleAlgebra

SIGMA, STEPS, DEPTH = 0.2, 50, 4  # spot, strike and maturity are 1, and the rate is 0
TIMES = np.linspace(0, 1, STEPS + 1)
SPACE = SemimartingaleAlgebra(channels=1, depth=DEPTH)
GAINS = [word for word in SPACE.words if word[-1] == (1,)]


@dataclass(frozen=True)
class Call:
    """A call on the last price, or on the average of all those after the first.

    The average is arithmetic under Bachelier and geometric under Black-Scholes, so that in both it
    is a function of a Gaussian variable and has a closed form.
    """

    model: str
    style: str

    @property
    def lognormal(self) -> bool:
        return self.model == "Black-Scholes"

    @property
    def weights(self) -> np.ndarray:
        return np.full(STEPS, 1 / STEPS) if self.style == "Asian" else np.eye(STEPS)[-1]

    def simulate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        steps = rng.normal(scale=SIGMA / STEPS**0.5, size=(count, STEPS, 1))
        noise = rs.add_basepoint(steps.cumsum(axis=1))[..., 0]
        return np.exp(noise - SIGMA**2 * TIMES / 2) if self.lognormal else 1 + noise

    def payoff(self, x: np.ndarray) -> np.ndarray:
        fixings = x[:, 1:]
        mean = np.exp(np.log(fixings) @ self.weights) if self.lognormal else fixings @ self.weights
        return np.maximum(mean - 1, 0)

    def closed_form(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The price, and the delta before each step."""
        y = np.log(x) if self.lognormal else x
        exposure = self.weights[::-1].cumsum()[::-1]  # of the average, to each step
        variance = (SIGMA**2 / STEPS * exposure**2)[::-1].cumsum()[::-1]
        moves = exposure * np.diff(y)
        mean, spread = y[:, :1] + moves.cumsum(axis=1) - moves, variance**0.5
        if not self.lognormal:
            return spread[0] * norm.pdf(0), exposure * norm.cdf((mean - 1) / spread)
        mean -= SIGMA**2 / (2 * STEPS) * exposure[::-1].cumsum()[::-1]
        forward = np.exp(mean + variance / 2) * norm.cdf(mean / spread + spread)
        return forward[0, 0] - norm.cdf(mean[0, 0] / spread[0]), exposure * forward / x[:, :-1]


def fit(x: np.ndarray, payoff: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The price, its standard error, and the coefficient of each gain."""
    signatures = rs.semimartingale_signature(x[..., None], DEPTH, TIMES)
    design = np.insert(signatures[:, [SPACE.words.index(word) for word in GAINS]], 0, 1, axis=1)
    coefficients = np.linalg.lstsq(design, payoff)[0]
    error = np.std(payoff - design @ coefficients) / len(x) ** 0.5
    return coefficients[0], error, coefficients[1:]


def holdings(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """What to hold over each step: the prefixes, once time has moved but before the price jumps."""
    process = rs.semimartingale_signature(x[:, :-1, None], DEPTH, TIMES[:-1], process=True)
    waiting = rs.semimartingale_signature([0, 0], DEPTH, TIMES[:2])
    strategy = Functional(dict(zip([w[:-1] for w in GAINS], coefficients)), "jump")
    return strategy(SPACE.product(process, waiting), SPACE.words)


def draw(row, call: Call, hedges: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    for colour, (name, (held, errors)) in zip(["C0", "C1"], hedges.items()):
        for k, path in enumerate(held[:3]):
            row[0].plot(TIMES[:-1], path, colour, label=None if k else name)
        row[1].hist(errors, np.linspace(-0.06, 0.06, 61), color=colour, alpha=0.6, label=name)
    row[0].set(title=f"{call.style} call: holdings on three paths", xlabel="time", ylabel="shares")
    row[1].set(title="Hedging error on fresh paths", xlabel="wealth less payoff", ylabel="paths")
    for axes in row:
        axes.legend()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--paths", type=int, default=20_000, help="to fit on (default 20000)")
    parser.add_argument("--plot", type=Path, default=Path("option_pricing.png"))
    options, rng = parser.parse_args(arguments), np.random.default_rng(0)
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    rows = iter(figure.subplots(2, 2))
    print(f"{'':25}{'price':^49}{'deviation of hedging error':^30}")
    print(f"{'exact':>34}{'signature':>20}{'Monte Carlo':>20}   signature    delta     none")
    for model in "Bachelier", "Black-Scholes":
        for style in "European", "Asian":
            call = Call(model, style)
            train, x = call.simulate(options.paths, rng), call.simulate(4000, rng)
            sample, payoff = call.payoff(train), call.payoff(x)
            (price, error, coefficients), (exact, delta) = fit(train, sample), call.closed_form(x)
            hedges = {}
            for name, cash, held in (
                ("signature", price, holdings(x, coefficients)),
                ("delta", exact, delta),
            ):
                hedges[name] = held, cash + (held * np.diff(x)).sum(axis=1) - payoff
            print(
                f"{model:15}{style:10}{exact:9.5f}{price:9.5f} +- {error:.5f}"
                f"{sample.mean():9.5f} +- {sample.std() / len(sample) ** 0.5:.5f}"
                f"{hedges['signature'][1].std():12.4f}{hedges['delta'][1].std():9.4f}"
                f"{payoff.std():9.4f}"
            )
            if call.lognormal:
                draw(next(rows), call, hedges)
    figure.suptitle("Hedging under Black-Scholes")
    figure.savefig(options.plot, dpi=120)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
