"""Simulating a falling body."""

import mujoco
from mujoco import mjx

from jax_doctor.calls import expect_close, transforms

NEEDS = ("mujoco.mjx", "mujoco")
_SCENE = """<mujoco>
  <option timestep="0.1" gravity="0 0 -10" iterations="1" ls_iterations="1"/>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 2"><joint type="slide" axis="0 0 1"/><geom size="0.1"/></body>
  </worldbody>
</mujoco>"""


def step() -> None:
    scene = mujoco.MjModel.from_xml_string(_SCENE)
    model, data = mjx.put_model(scene), mjx.put_data(scene, mujoco.MjData(scene))
    # The solver's loop has no reverse mode.
    transforms(lambda speed: mjx.step(model, data.replace(qvel=3 * speed[None])).qvel, 2, reverse=False)
    expect_close(mjx.get_data(scene, mjx.make_data(scene)).qpos, 0, "the first position")
