"""Building and reading a data set."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# The package itself logs and swallows any error in importing this module.
from tensorflow_datasets import public_api as tfds

from jax_doctor.calls import INPUTS, expect, expect_close

NEEDS = ("tensorflow_datasets",)

# Builders would look for their metadata online. Reading the switch first stops here if it has been renamed.
if not tfds.core.utils.gcs_utils._is_gcs_disabled:
    tfds.core.utils.gcs_utils._is_gcs_disabled = True


def catalogue() -> None:
    builder = tfds.builder("cifar10", data_dir=Path.cwd())
    expect_close(builder.info.features["label"].num_classes, 10, "the number of classes")
    expect(builder.url_infos, "the data set has no checksums, with which every download starts")


def prepare_and_read() -> None:
    class Rows(tfds.core.GeneratorBasedBuilder):  # type: ignore[misc]
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = tfds.core.Path(Path.cwd())

        def _info(self) -> Any:
            features = tfds.features.FeaturesDict({"row": tfds.features.Tensor(shape=(8,), dtype=np.float32)})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager: Any) -> Any:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Iterator[Any]:
            yield 0, {"row": INPUTS[0]}

    builder = Rows(data_dir=Path.cwd(), file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    expect_close(builder.as_data_source("train")[0]["row"], INPUTS[0], "the row")
