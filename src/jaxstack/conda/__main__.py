"""Write the pins anew from what conda-forge has today: `make conda-pins`."""

from jaxstack import conda
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.host.platforms import PLATFORMS

for program in conda.SPECS:
    for platform in PLATFORMS.values():
        try:
            packages = conda.solve(program, platform.conda)
        except JaxstackError as error:
            progress.say(str(error))
            continue
        lines = [f"{package.subdir} {package.filename} {package.sha256}\n" for package in packages]
        (conda.PINS / f"{program}-{platform.conda}.txt").write_text("".join(lines))
