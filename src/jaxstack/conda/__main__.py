"""Rewrite the pins from what conda-forge has today: `make conda-pins`."""

from jaxstack import conda
from jaxstack.errors import JaxstackError
from jaxstack.host.platforms import PLATFORMS

LINUX_ONLY = ("apptainer", "bwrap")

for program, spec in conda.SPECS.items():
    for platform in PLATFORMS.values():
        for subdir in [platform.conda] if program in LINUX_ONLY else [platform.conda, platform.conda_mac]:
            try:
                packages = conda.solve([spec], subdir)
            except JaxstackError as error:
                print(error)
                continue
            (conda.PINS / f"{program}-{subdir}.txt").write_text("".join(f"{each}\n" for each in packages))
