"""A network's ONNX Runtime side, with its weights as constants and every optimization on."""

import io
import warnings

import torch

from benchmarks import inputs
from benchmarks.case import Case, Scale
from benchmarks.timing import Side


def has_side(case: Case, scale: Scale) -> bool:
    return case.network and not case.train and not scale.gpu


def side(case: Case, scale: Scale) -> Side:
    import onnxruntime

    given = zip(inputs.arguments(case, scale), case.to_torch, strict=True)
    x, *weights = (tensor.permute(*order).contiguous() for tensor, order in given)

    class Network(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return case.torch(x, *weights)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Network().eval(), x, file := io.BytesIO(), input_names=["x"], dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, images = onnxruntime.InferenceSession(file.getvalue(), options), {"x": x.numpy()}
    return Side(
        lambda: session.run(None, images),
        lambda results: [torch.from_numpy(results[0]).permute(*case.from_torch)],
    )
