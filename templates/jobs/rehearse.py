"""Runs a job's processes until they have stepped, ended or met a limit, and prints what happened.

watch_jax.py reports from inside them. Their output goes to stderr. Usage: rehearse.py SETTINGS-AS-JSON
"""

import ast
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

KEPT_BYTES = 1 << 17
POLL_SECONDS = 0.05
EXIT_SECONDS = 5
"""For a process that has crashed. jax.distributed would have it wait minutes for its peers."""
PEER_SECONDS = 60


class Process:
    def __init__(self, settings: dict, rank: int, folder: Path) -> None:
        self.events, self.log = [], bytearray()
        self.held_at = self._crashed_at = 0.0
        (path := folder / f"events{rank}").touch()
        self._reports = path.open("rb")
        self.child = subprocess.Popen(
            settings["command"],
            env=make_environment(settings, rank, folder),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        self.reader = threading.Thread(target=self._read_output, args=(rank == 0,), daemon=True)
        self.reader.start()

    def _read_output(self, is_shown: bool) -> None:
        while chunk := self.child.stdout.read(1 << 16):
            self.log += chunk
            del self.log[:-KEPT_BYTES]
            if is_shown:
                sys.stderr.buffer.write(chunk)
                sys.stderr.flush()

    def poll(self) -> int | None:
        """Its exit status, or 0 if it is held after its steps."""
        status = self.child.poll()
        self.events += [ast.literal_eval(line.decode()) for line in self._reports]
        if any(
            event == "crash" and Path(f"/proc/{facts['pid']}/exe").exists() for event, facts in self.events
        ):
            self._crashed_at = self._crashed_at or time.monotonic()
            return 1 if time.monotonic() > self._crashed_at + EXIT_SECONDS else status
        if any(event == "done" for event, _ in self.events):
            self.held_at = self.held_at or time.monotonic()
        return 0 if self.held_at else status


def make_environment(settings: dict, rank: int, folder: Path) -> dict[str, str]:
    """With the variables that xpk and jax-job give a pod."""
    count, devices = settings["processes"], settings["devices"] // settings["processes"]
    peers = {"JAX_PROCESS_COUNT": count, "PROCESSES_IN_JOB": count, "JOB_INDEX": 0}
    if os.environ.get("JAXSTACK_DEVICE", "").startswith("cuda"):
        peers = {"NNODES": count, "NODE_RANK": rank, "GPUS_PER_NODE": devices, "JAX_COORDINATOR_PORT": 6002}
    added = {
        **peers,
        "JOB_COMPLETION_INDEX": rank,
        "JAX_COORDINATOR_ADDRESS": "localhost",
        "JAXSTACK_REHEARSAL": f"{folder}:{rank}:{count}:{devices}:{settings['steps']}",
        "JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": 1,
        "TPU_SKIP_MDS_QUERY": 1,
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), "/opt/jaxstack/python"])),
        "PYTHONUNBUFFERED": 1,
    }
    return {**os.environ, **{name: str(value) for name, value in added.items()}}


def read_kilobytes(path: Path, field: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"^{field}:\s+(\d+)", path.read_text(), re.MULTILINE):
            return int(match[1]) << 10
    return 0


def list_processes() -> list[Path]:
    """The container has a process namespace of its own."""
    return [path for path in Path("/proc").glob("[0-9]*") if int(path.name) not in (1, os.getpid())]


def measure_memory() -> int:
    """Files count too, as a sandbox keeps in memory what the job writes."""
    written = sum(shutil.disk_usage(folder).used for folder in ("/", "/dev/shm"))
    return written + sum(read_kilobytes(path / "status", "RssAnon") for path in list_processes())


def supervise(processes: list[Process], settings: dict) -> tuple[str, Process, int]:
    """How it ended, the process to speak of, and the most memory that the job held."""
    deadline, before, peak = time.monotonic() + settings["seconds"], settings["memory_before"], 0
    while True:
        statuses = [process.poll() for process in processes]
        for process, status in zip(processes, statuses, strict=True):
            if status:
                return "exit", process, peak
        if None not in statuses:
            return "end", processes[0], peak
        # Processes can lose patience at different steps, and the later one then waits for the held one.
        for process in processes:
            if process.held_at and time.monotonic() > process.held_at + PEER_SECONDS:
                return "end", process, peak
        peak = max(peak, measure_memory() - before)
        # Other programs may take what was free at the start.
        is_host_short = read_kilobytes(Path("/proc/meminfo"), "MemAvailable") < settings["memory"] // 8
        if peak > settings["memory"] or is_host_short:
            return "memory", processes[statuses.index(None)], peak
        if time.monotonic() > deadline:
            return "time", processes[statuses.index(None)], peak
        time.sleep(POLL_SECONDS)


def ask_for_stack(folder: Path, process: Process) -> str:
    """That of the first Python process in its group."""
    for path in sorted(folder.glob("stack*"), key=lambda path: int(path.name[5:])):
        with suppress(ProcessLookupError):
            if os.getpgid(pid := int(path.name[5:])) == process.child.pid:
                os.kill(pid, signal.SIGUSR2)
                time.sleep(POLL_SECONDS)
                return path.read_text(errors="replace")
    return ""


def end_all() -> None:
    for path in list_processes():
        with suppress(OSError):
            os.kill(int(path.name), signal.SIGKILL)


def explain(log: str) -> list:
    """What jax-doctor knows of the last error. Libraries log others that they carry on after."""
    last = log[max(log.rfind("Traceback (most recent call last)"), 0) :]
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        said = subprocess.run(
            ["jax-doctor", "explain", "--json"], input=last.encode(), capture_output=True, timeout=60
        )
        return json.loads(said.stdout)["checks"]
    return []


def list_filled_folders() -> list[str]:
    """Those whose files come with the image, and not from a mount or a download."""
    elsewhere = {"dev", "home", "media", "mnt", "proc", "root", "run", "sys", "var"}
    tops = [path for path in Path("/").iterdir() if path.name not in elsewhere and any(path.glob("*"))]
    return [f"{path}/" for path in (*tops, Path("/tmp"), Path.cwd()) if path.name]


def main() -> None:
    settings = json.loads(sys.argv[1]) | {"memory_before": measure_memory()}
    with suppress(OSError):  # If the host runs out all the same, the kernel ends the job and nothing else.
        Path("/proc/self/oom_score_adj").write_text("1000")
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    filled = list_filled_folders()
    processes = [Process(settings, rank, folder) for rank in range(settings["processes"])]
    ending, process, peak = supervise(processes, settings)
    stack = ask_for_stack(folder, process) if ending in ("memory", "time") else ""
    status = process.poll()
    end_all()
    process.reader.join(5)
    process.poll()
    log = process.log.decode(errors="replace")
    has_crashed = ending == "exit" or "Traceback" in log
    facts = {"ending": ending, "status": status, "rank": processes.index(process), "memory": peak}
    texts = {"log": log, "stack": stack, "explained": explain(log) if has_crashed else []}
    print(json.dumps({**facts, **texts, "filled": filled, "events": process.events}))


main()
