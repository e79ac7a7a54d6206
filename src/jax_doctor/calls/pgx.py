"""Playing a board game."""

import jax
import numpy as np
import pgx

from jax_doctor.calls import expect_close, key

NEEDS = ("pgx.tic_tac_toe",)


def tic_tac_toe() -> None:
    game = pgx.make("tic_tac_toe")
    states = jax.jit(jax.vmap(game.init))(jax.random.split(key()))
    states = jax.jit(jax.vmap(game.step))(states, np.array([0, 4]))
    expect_close(states.legal_action_mask.sum(1), 8, "the number of legal moves")
