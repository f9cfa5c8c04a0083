"""Shapley values by sampling permutations (Štrumbelj and Kononenko, 2014), in antithetic pairs."""

from collections.abc import Callable

import numpy as np

# Takes [N, players], which players are present, and [N], the number of the pair that each of those
# coalitions is from. Returns the N payoffs.
Game = Callable[[np.ndarray, np.ndarray], np.ndarray]


def shapley_samples(game: Game, players: int, pairs: int, batch_size: int) -> np.ndarray:
    """Return [pairs, players]: estimates of the Shapley values, each from two orders of players.

    The players join one by one in a random order, and then again in the reverse order. Each is
    credited with the mean change in the payoff when it joins. So the credits add up to the payoff
    of all players less that of none, and they are exact unless three or more players interact.
    The orders are the same in every call.

    Args:
        game: may be another game for each pair, such as one against another background row.
        batch_size: the most coalitions to give to `game` at once.

    Example:
        >>> game = lambda present, _: 3.0 * present[:, 0] + 2.0 * present.all(1)
        >>> shapley_samples(game, players=2, pairs=1, batch_size=4).tolist()
        [[4.0, 1.0]]
    """
    in_order = np.tile(np.arange(players), (pairs, 1))
    forward = np.random.default_rng(0).permuted(in_order, axis=1)
    places = np.stack([forward, players - 1 - forward], 1)  # of each player in each order
    shape = pairs, 2, players + 1
    pair, direction, joined = np.indices(shape).reshape(3, -1)

    payoffs = np.zeros(len(pair))
    for start in range(0, len(pair), batch_size):
        batch = slice(start, start + batch_size)
        present = places[pair[batch], direction[batch]] < joined[batch, None]
        payoffs[batch] = game(present, pair[batch])
    changes = np.diff(payoffs.reshape(shape))
    return np.take_along_axis(changes, places, 2).mean(1)
