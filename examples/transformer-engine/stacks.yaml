apt: [git, curl, procps]
devices: [cuda12]

jax:
  "0.8.3": {as_of: 2026-02-16}

workloads:
  te:
    stacks: [jax0.8.3-cuda12]
    apt: [g++]
    packages:
      - transformer-engine==2.11.0
      - transformer-engine-cu12==2.11.0
      - nvidia-curand-cu12
      - flax
      # To build the extension.
      - nvidia-cuda-cccl-cu12
      - nvidia-nvtx-cu12
      - pybind11
      - setuptools
    # The JAX extension is published only as source, and must be compiled against this very jaxlib.
    # NVIDIA's wheels hold the headers, so no CUDA toolkit and no GPU is needed.
    run:
      - |
        nvidia=$(echo /opt/venv/lib/python3*/site-packages/nvidia)
        work=$(mktemp -d)
        mkdir $work/include
        for headers in $nvidia/*/include; do cp -rsn $headers/. $work/include; done
        ln -s $nvidia/nccl/lib/libnccl.so.2 $work/libnccl.so
        echo "transformer-engine-jax==2.11.0 --hash=sha256:ca7d8ce65a0cf062822dc4a9b4cf9a51286f38f1e66e542b8cb530e75d01e910" > $work/pin.txt
        CUDA_HOME=$work LIBRARY_PATH=$work LDFLAGS=-Wl,-rpath,$nvidia/nccl/lib \
          pip install --no-cache-dir --no-build-isolation --no-deps --require-hashes -r $work/pin.txt
        rm -r $work
        ln -s cuda_runtime $nvidia/cudart  # where TransformerEngine 2.11 looks for it
    checks:
      - python -c 'import transformer_engine.jax.flax as te; print(te.DenseGeneral(features=8))'
