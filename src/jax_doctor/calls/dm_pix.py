"""Processing an image."""

from typing import Any

import dm_pix as pix
import jax
import numpy as np

from jax_doctor.calls import expect_close, key, transforms

NEEDS = ("dm_pix",)


def augment_and_compare() -> None:
    image = np.linspace(0.1, 0.9, 192, dtype=np.float32).reshape(8, 8, 3)

    def compare(scale: Any) -> Any:
        changed = pix.gaussian_blur(pix.random_flip_left_right(key(), scale * image), 1.0, 3)
        return pix.mse(pix.rotate(pix.adjust_gamma(changed, 2.0), 0.1), image)

    transforms(compare)
    expect_close(jax.jit(lambda image: pix.hsv_to_rgb(pix.rgb_to_hsv(image)))(image), image)
