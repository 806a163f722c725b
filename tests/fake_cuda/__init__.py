"""A stand-in for a GPU, so that the tests marked `cuda` run anywhere: `-p tests.fake_cuda.plugin`.

Its tensors are on the device "cuda" and hold real values. So CUDA's autocast and our own CUDA
branches run, and their results are checked. CUDA's kernels, Triton, graphs and NCCL do not run.
"""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock

SOURCE = Path(__file__).with_name("device.cpp")


def install():
    assert "torch" not in sys.modules, "torch looks for its devices once, as it is imported"
    ctypes.CDLL(str(built_library()))
    from tests.fake_cuda import runtime

    runtime.install()


def built_library():
    torch = Path(importlib.util.find_spec("torch").origin).parent
    key = SOURCE.read_bytes() + f"{torch} {importlib.metadata.version('torch')}".encode()
    library = Path(tempfile.gettempdir(), f"uer-fake-cuda-{hashlib.sha256(key).hexdigest()[:16]}.so")
    with filelock.FileLock(f"{library}.lock"):
        if not library.exists():
            paths = [f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
            command = ["g++", "-std=c++20", "-shared", "-fPIC", SOURCE, *paths, "-lc10", "-ltorch_cpu"]
            subprocess.run([*command, "-o", f"{library}.partial"], check=True)
            Path(f"{library}.partial").rename(library)
    return library
