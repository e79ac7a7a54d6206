"""Estimating a variational state's energy and gradient."""

import netket as nk

from jax_doctor.calls import expect_close

NEEDS = ("netket",)


def monte_carlo() -> None:
    spins = nk.hilbert.Spin(0.5, 3)
    hamiltonian = nk.operator.IsingJax(spins, nk.graph.Chain(3), h=1.0, J=0.0)
    state = nk.vqs.MCState(nk.sampler.MetropolisLocal(spins), nk.models.RBM(), n_samples=256, seed=0)
    energy, _ = state.expect_and_grad(hamiltonian)
    # A new RBM is nearly uniform, which is the ground state of a transverse field.
    expect_close(energy.mean, -3, "the energy", 0.05)
