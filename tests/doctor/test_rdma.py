"""RDMA adapters, made up in /sys and /dev, with a fake libibverbs."""

import pytest
from doctor.environments import shared_library

VERBS = """
    static const char *devices[] = {DEVICE, 0};
    void *ibv_get_device_list(int *count) { return devices; }
    void *ibv_open_device(void *device) { return device; }
    void *ibv_get_device_name(void *device) { return device; }
"""
NODE = ("--dev-bind", "/dev/null", "/dev/infiniband/uverbs0")


@pytest.fixture
def host(empty, tmp_path):
    def make(device, state="4: ACTIVE", link_layer="InfiniBand"):
        (port := tmp_path / "adapter/ports/1").mkdir(parents=True)
        (port / "state").write_text(f"{state}\n")
        (port / "link_layer").write_text(f"{link_layer}\n")
        for name in ("libibverbs.so", "libibverbs.so.1"):
            if device:
                shared_library(tmp_path / name, VERBS, f"-DDEVICE={device}")
            else:  # An empty file hides the test machine's own library.
                (tmp_path / name).touch()
        environment = empty.setting(JAXSTACK_DEVICE="cuda12", LD_LIBRARY_PATH=tmp_path)
        return environment.within("--bind", tmp_path / "adapter", "/sys/class/infiniband/mlx5_0")

    return make


@pytest.mark.parametrize(
    ("device", "nodes", "status", "message", "apt"),
    [
        ('"mlx5_0"', NODE, "pass", "opens mlx5_0", ()),
        (None, NODE, "warn", "libibverbs does not load", ("libibverbs1", "ibverbs-providers")),
        ("0", NODE, "warn", "provider", ("ibverbs-providers",)),
        ("0", (), "warn", "not passed to this container", ()),
    ],
)
def test_an_adapter_that_nccl_cannot_open_is_a_warning(host, device, nodes, status, message, apt):
    result = host(device).within(*nodes).check("rdma", "--quick")
    assert (result.status, result.apt) == (status, apt)
    assert message in result.summary


def test_a_variable_that_turns_rdma_off_is_named(host):
    assert host('"mlx5_0"').setting(NCCL_IB_DISABLE="1").check("rdma").fix == "unset NCCL_IB_DISABLE"


@pytest.mark.parametrize("port", [{"state": "1: DOWN"}, {"link_layer": "Unknown"}])
def test_an_adapter_that_nccl_would_skip_anyway_is_not_reported(host, port):
    assert "does not apply" in host(None, **port).check("rdma").summary
