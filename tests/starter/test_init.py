"""`jaxstack init` reads the project that it finds."""

import yaml


def written(folder, *options):
    folder.run("init", *options)
    return yaml.safe_load((folder.root / "stacks.yaml").read_text())


def test_init_reads_a_uv_project(uv_project):
    uv_project.write(".python-version", "3.11\r\n")
    stacks = ["jax1.0.0-cpu", "jax1.0.0-cuda12"]
    assert written(uv_project) == {
        "python": "3.11",
        "jax": {"1.0.0": {"devices": ["cpu", "cuda12"]}},
        "workloads": {"app": {"stacks": stacks, "requirements": ["uv.lock"], "copy": {".": "/app"}}},
    }
    uv_project.run("lock")
    assert "exists already" in uv_project.run("init", status=2).stderr
    uv_project.run("init", "--ci", "github")
    assert (uv_project.root / ".github/workflows/jaxstack-check.yml").is_file()


def test_init_finds_the_jax_and_date_of_a_requirements_file(tiny, index):
    index.add_jax("1.1.0", devices=["cuda13"])
    index.add("lib", "1", day="2026-01-01")
    tiny.write("requirements.txt", "jax\nlib\n")
    matrix = written(tiny, "--device", "cuda12")
    assert matrix["jax"] == {"1.0.0": {"devices": ["cuda12"]}}
    assert matrix["workloads"]["project"].keys() == {"stacks", "requirements", "as_of", "copy"}
    tiny.run("lock")


def test_init_follows_a_package_that_installs_its_floors_with_an_extra_for_each_device(tiny, index):
    index.add_device_libraries()
    index.add_jax("1.1.0")
    extras = 'tpu = ["jax>=1.1", "libtpu>=1"], cuda12 = ["jax>=1.0", "jax-cuda12-plugin>=1"]'
    head = '[build-system]\n[project]\nname = "Big_App"\nversion = "1"\n'
    tiny.write("pyproject.toml", f"{head}optional-dependencies = {{{extras}}}")
    tiny.write("docs/install.md", "uv pip install .[tpu] --resolution=lowest")
    workload = written(tiny, "--device=cpu", "--device=cuda12")["workloads"]["big-app"]
    assert (workload["stacks"], workload["resolution"]) == (["jax1.1.0-cpu", "jax1.0.0-cuda12"], "lowest")
    assert workload["device_packages"] == {"cpu": [".[tpu]"], "cuda12": [".[cuda12]"]}
    assert "libtpu" not in tiny.lock("jax1.1.0-cpu-big-app")[0]


def test_init_says_what_it_cannot_read_and_writes_nothing(tiny):
    tiny.write("environment.yml", "dependencies: [jax]")
    assert "is a conda environment" in tiny.run("init", status=2).stderr
    assert [path.name for path in tiny.root.iterdir()] == ["environment.yml"]
    assert len(written(tiny, "--shipped")["jax"]) == 6
