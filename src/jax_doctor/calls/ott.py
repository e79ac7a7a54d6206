"""Solving an optimal transport problem."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from ott.geometry import pointcloud
from ott.problems.linear import linear_problem
from ott.solvers.linear import sinkhorn

from jax_doctor.calls import transforms

NEEDS = ("ott.geometry",)


def entropic_cost() -> None:
    def cost(scale: Any) -> Any:
        points = jnp.array([[0.0], [3.0]])
        geometry = pointcloud.PointCloud(points, points + scale, epsilon=0.1)
        return sinkhorn.Sinkhorn()(linear_problem.LinearProblem(geometry)).reg_ot_cost

    transforms(cost, 1 + 0.1 * np.log(2), forward=False)
