"""NVIDIA's run-time compiler, which `jax[cuda12]` and `jax[cuda13]` install. It needs no GPU."""

import ctypes
import importlib.util
from collections.abc import Sequence
from pathlib import Path

_LIBRARIES = {13: "cu13/lib/libnvrtc.so.13", 12: "cuda_nvrtc/lib/libnvrtc.so.12"}


class Compiler:
    def __init__(self, path: Path | str) -> None:
        # NVRTC opens this by its bare name, which the loader finds only if it is open already.
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        self._library = ctypes.CDLL(str(path))

    @property
    def version(self) -> tuple[int, int]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

    @property
    def capabilities(self) -> list[int]:
        """Those that it compiles for, such as 90."""
        self._call("GetNumSupportedArchs", ctypes.byref(count := ctypes.c_int()))
        self._call("GetSupportedArchs", found := (ctypes.c_int * count.value)())
        return list(found)

    def compile(self, source: str, architecture: str, options: Sequence[str]) -> bytes:
        """Machine code for an architecture such as `sm_90`, or PTX for `compute_90`."""
        program = ctypes.c_void_p()
        self._call(
            "CreateProgram", ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None
        )
        try:
            encoded = [
                option.encode() for option in (f"--gpu-architecture={architecture}", *options)
            ]
            if self._call(
                "CompileProgram", program, len(encoded), (ctypes.c_char_p * len(encoded))(*encoded)
            ):
                raise RuntimeError(
                    "NVRTC could not compile one of jaxpool's kernels; JAXPOOL_KERNELS=0 turns "
                    f"them off.\n{source}\n{self._output(program, 'ProgramLog').decode()}"
                )
            return self._output(program, "CUBIN" if architecture.startswith("sm") else "PTX")
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _output(self, program: ctypes.c_void_p, what: str) -> bytes:
        self._call(f"Get{what}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        self._call(f"Get{what}", program, output := ctypes.create_string_buffer(size.value))
        return output.raw

    def _call(self, function: str, *arguments: object) -> int:
        return int(getattr(self._library, f"nvrtc{function}")(*arguments))


def newest(up_to: int) -> Compiler | None:
    """Of those from NVIDIA's Python packages, the newest with such a major version."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    paths = (
        Path(folder, name)
        for major, name in _LIBRARIES.items()
        if major <= up_to
        for folder in folders
    )
    return next(map(Compiler, filter(Path.exists, paths)), None)
