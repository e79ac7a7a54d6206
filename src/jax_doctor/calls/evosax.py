"""Minimising with an evolution strategy."""

from typing import Any

import evosax
import jax
import jax.numpy as jnp

from jax_doctor.calls import expect_close, key, loss_of

NEEDS = ("evosax",)


def cma_es() -> None:
    if hasattr(evosax, "CMA_ES"):  # Before evosax 0.2.
        strategy = evosax.CMA_ES(popsize=32, num_dims=2)
        params = strategy.default_params
        start = strategy.initialize(key(), params).replace(mean=jnp.full(2, 9.0))

        def tell(seed: Any, *arguments: Any) -> Any:
            return strategy.tell(*arguments)
    else:
        from evosax.algorithms import CMA_ES

        strategy = CMA_ES(population_size=32, solution=jnp.zeros(2))
        params = strategy.default_params
        start = strategy.init(key(), jnp.full(2, 9.0), params)

        def tell(seed: Any, *arguments: Any) -> Any:
            return strategy.tell(seed, *arguments)[0]

    def generation(state: Any, seed: Any) -> tuple[Any, Any]:
        population, state = strategy.ask(seed, state, params)
        fitness = jax.vmap(loss_of)(population)
        return tell(seed, population, fitness, state, params), fitness.min()

    _, best = jax.lax.scan(generation, start, jax.random.split(key(), 30))
    expect_close(best.min(), 0, "the best fitness", 0.5)
