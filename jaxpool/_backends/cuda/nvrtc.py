"""NVIDIA's run-time compiler, which `jax[cuda12]` and `jax[cuda13]` install. It needs no GPU."""

import ctypes
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

_LIBRARIES = ("cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12")


@functools.cache
def library() -> ctypes.CDLL | None:
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    paths = (Path(folder, name) for name in _LIBRARIES for folder in folders)
    if (path := next(filter(Path.exists, paths), None)) is None:
        return None
    # NVRTC opens this by its bare name, which the loader finds only if it is open already.
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("Version", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def to_ptx(source: str, options: Sequence[str]) -> str:
    program = ctypes.c_void_p()
    _call("CreateProgram", ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        if _call("CompileProgram", program, len(options), encoded):
            raise RuntimeError(
                "NVRTC could not compile one of jaxpool's kernels; JAXPOOL_KERNELS=0 turns them "
                f"off.\n{source}\n{_text(program, 'ProgramLog')}"
            )
        return _text(program, "PTX")
    finally:
        _call("DestroyProgram", ctypes.byref(program))


def _text(program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    _call(f"Get{what}Size", program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    _call(f"Get{what}", program, text)
    return text.value.decode()


def _call(function: str, *arguments: object) -> int:
    return int(getattr(library(), f"nvrtc{function}")(*arguments))
