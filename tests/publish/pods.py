"""What Kubernetes makes of a JobSet from the real xpk."""

import os
import re
import subprocess

import yaml
from publish.places import loopback_only

PLACE = ("--cluster", "c", "--project", "p", "--zone", "us-central1-a", "--workload", "demo")


def dry_run(xpk, line, folder):
    """The JobSet that a printed `xpk workload create` line makes when it is pasted into a shell."""
    env = {"PATH": f"{xpk}:{os.defpath}", "HOME": str(folder), "TELEMETRY_ENABLED": "false"}
    script = f"{line.removesuffix(os.linesep)} --dry-run --output-manifest-file jobset.yaml"
    with loopback_only():
        result = subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return yaml.safe_load((folder / "jobset.yaml").read_text())


def pod(jobset, index=0):
    """The image, command and environment of the user's container in the first job's pod number `index`."""
    job = jobset["spec"]["replicatedJobs"][0]
    containers = job["template"]["spec"]["template"]["spec"]["containers"]
    container = next(each for each in containers if "XPK Start" in "".join(each.get("command", ())))
    annotations = {
        "jobset-name": jobset["metadata"]["name"],
        "replicatedjob-name": job["name"],
        "job-index": "0",
        "job-completion-index": str(index),
    }
    env = {}

    def expand(text):
        """`$$` is `$`, and `$(NAME)` is an earlier variable or else stays."""
        return re.sub(r"\$\$|\$\(([^)]*)\)", lambda x: "$" if x[0] == "$$" else env.get(x[1], x[0]), text)

    for each in container["env"] or ():
        if "value" in each:
            env[each["name"]] = expand(each["value"])
        else:
            env[each["name"]] = annotations[
                re.search(r"/(.*)'", each["valueFrom"]["fieldRef"]["fieldPath"])[1]
            ]
    return container["image"], [expand(part) for part in container["command"]], env
