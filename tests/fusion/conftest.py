from tests.kernels.conftest import on_a_cpu_with_kernels  # noqa: F401
