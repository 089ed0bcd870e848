"""An install falls back to pure Python in silence, and the kernels' tests would then be skipped."""

import os
import platform
import shutil

import pytest

from jaxpool._backends.cpu import library


def test_the_kernels_were_built_if_they_could_be():
    suits = platform.machine() in ("aarch64", "arm64") or (
        platform.machine() == "x86_64" and platform.system() == "Linux"
    )
    if not (suits and shutil.which(os.environ.get("CXX", "c++"))):
        pytest.skip("there is no C++ compiler, or no kernel for this machine")
    usable, absence = library._load()
    assert usable or "AVX2" in absence, f"{absence}; `pip install -v -e .` shows why"
