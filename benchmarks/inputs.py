"""A row's random data. PyTorch makes it, so that PyTorch can be timed where JAX has not run."""

import torch

from benchmarks.case import Case, Scale


def arguments(case: Case, scale: Scale) -> list[torch.Tensor]:
    """In JAX's order of axes, and the same on every call."""
    torch.manual_seed(0)
    laws = case.distributions or [(0, 1)] * len(case.shapes)
    return [_normal(shape, *law, case, scale) for shape, law in zip(case.shapes, laws)]


def cotangent(shape: tuple[int, ...], case: Case, scale: Scale) -> torch.Tensor:
    torch.manual_seed(1)
    return _normal(shape, 0, 1, case, scale)


def finished(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if tensors[0].is_cuda:
        torch.cuda.synchronize()
    return tensors


def _normal(
    shape: tuple[int, ...], mean: float, spread: float, case: Case, scale: Scale
) -> torch.Tensor:
    values = torch.randn(shape, device="cuda" if scale.gpu else "cpu").mul_(spread).add_(mean)
    return finished([values.to(getattr(torch, case.dtype))])[0]
