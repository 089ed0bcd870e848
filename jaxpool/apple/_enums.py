"""Apple's enumerations, with their raw values."""

from enum import IntEnum


class MPSDataType(IntEnum):
    """Element types. Arguments of this type also take a NumPy or JAX dtype."""

    FLOAT32 = 0x10000020
    FLOAT16 = 0x10000010
    BFLOAT16 = 0x90000010
    INT32 = 0x20000020
    UINT8 = 8
    UINT32 = 32


class MPSGraphPaddingStyle(IntEnum):
    """How MPSGraph pads. An odd pixel goes last with `TF_SAME` and first with `ONNX_SAME_LOWER`."""

    EXPLICIT = 0
    TF_VALID = 1
    TF_SAME = 2
    EXPLICIT_OFFSET = 3
    ONNX_SAME_LOWER = 4


class MPSGraphTensorNamedDataLayout(IntEnum):
    """Axis orders of data and weights. No operation here takes CHW, HWC or HW."""

    NCHW = 0
    NHWC = 1
    OIHW = 2
    HWIO = 3
    CHW = 4
    HWC = 5
    HW = 6
    NCDHW = 7
    NDHWC = 8
    OIDHW = 9
    DHWIO = 10


class MPSGraphPoolingReturnIndicesMode(IntEnum):
    """How a maximum's place is flattened over the innermost 1 to 4 axes of the tensor as stored.

    Global modes count positions in the source, and local ones taps in the window. For a winner at
    row `y`, column `x` and channel `c`, which is tap `(jy, jx)` of its window:

    | Mode | NCHW | NHWC |
    |---|---|---|
    | `GLOBAL_FLATTEN_1D` | `x` | `c` |
    | `GLOBAL_FLATTEN_2D` | `y*W + x` | `x*C + c` |
    | `GLOBAL_FLATTEN_3D` | `(c*H + y)*W + x` | `(y*W + x)*C + c` |
    | `GLOBAL_FLATTEN_4D` | the flat index | the flat index |
    | `LOCAL_FLATTEN_1D` | `jx` | `0` |
    | `LOCAL_FLATTEN_2D` | `jy*kW + jx` | `jx` |
    | `LOCAL_FLATTEN_3D`, `LOCAL_FLATTEN_4D` | `jy*kW + jx` | `jy*kW + jx` |
    """

    NONE = 0
    GLOBAL_FLATTEN_1D = 1
    GLOBAL_FLATTEN_2D = 2
    GLOBAL_FLATTEN_3D = 3
    GLOBAL_FLATTEN_4D = 4
    LOCAL_FLATTEN_1D = 5
    LOCAL_FLATTEN_2D = 6
    LOCAL_FLATTEN_3D = 7
    LOCAL_FLATTEN_4D = 8


class MLCPoolingType(IntEnum):
    """What ML Compute takes from each window."""

    MAX = 1
    AVERAGE = 2
    L2_NORM = 3


class MLCPaddingPolicy(IntEnum):
    """How ML Compute pads. `SAME` puts an odd pixel at the bottom and right."""

    SAME = 0
    VALID = 1
    USE_PADDING_SIZE = 2


class MLCConvolutionType(IntEnum):
    """The kinds of ML Compute convolution."""

    STANDARD = 0
    TRANSPOSED = 1
    DEPTHWISE = 2


class MPSCNNNeuronType(IntEnum):
    """Activation functions. `MPSNNNeuronDescriptor` has their formulas."""

    NONE = 0
    RELU = 1
    LINEAR = 2
    SIGMOID = 3
    HARD_SIGMOID = 4
    TANH = 5
    ABSOLUTE = 6
    SOFT_PLUS = 7
    SOFT_SIGN = 8
    ELU = 9
    PRELU = 10
    RELUN = 11
    POWER = 12
    EXPONENTIAL = 13
    LOGARITHM = 14
    GELU = 15


class MPSImageEdgeMode(IntEnum):
    """What lies outside an image. Convolution and pooling take only `ZERO` and `CLAMP`."""

    ZERO = 0
    CLAMP = 1
    MIRROR = 2
    MIRROR_WITH_EDGE = 3
    CONSTANT = 4


class MPSImageFeatureChannelFormat(IntEnum):
    """How an MPSImage stores values. The unorm formats map 0 to 1 onto an unsigned integer."""

    NONE = 0
    UNORM8 = 1
    UNORM16 = 2
    FLOAT16 = 3
    FLOAT32 = 4


class MPSCNNConvolutionFlags(IntEnum):
    """Apple defines no flags."""

    NONE = 0


class MPSNNConvolutionAccumulatorPrecisionOption(IntEnum):
    """The least precision that sums may have. jaxpool accumulates in float32 for both."""

    HALF = 0
    FLOAT = 1


class MPSCNNConvolutionWeightsLayout(IntEnum):
    """The order of a data source's weights. Apple defines only one."""

    OHWI = 0


class MPSCNNWeightsQuantizationType(IntEnum):
    """How a data source's uint8 weights become floats."""

    NONE = 0
    LINEAR = 1
    LOOKUP_TABLE = 2
