"""Apple's pooling and convolution: the descriptors and layers of MPSGraph, ML Compute and MPSCNN.

Classes and enums keep Apple's names and raw values; everything else is snake_case. An enum
argument also takes its member's name, in any case and with or without underscores, or its raw
value. Descriptors are frozen, hashable and validated when built; `replace` makes a changed copy.
"""

from jaxpool.apple._cnn.arithmetic import (
    MPSCNNAdd,
    MPSCNNArithmetic,
    MPSCNNMultiply,
    MPSCNNSubtract,
)
from jaxpool.apple._cnn.convolution import MPSCNNConvolution
from jaxpool.apple._cnn.data_source import MPSCNNConvolutionDataSource
from jaxpool.apple._cnn.descriptors import (
    BatchNormalization,
    MPSCNNConvolutionDescriptor,
    MPSCNNDepthWiseConvolutionDescriptor,
    MPSCNNSubPixelConvolutionDescriptor,
)
from jaxpool.apple._cnn.images import from_mps_image, from_unorm8, to_mps_image
from jaxpool.apple._cnn.kernel import MPSCNNKernel
from jaxpool.apple._cnn.neurons import MPSNNNeuronDescriptor
from jaxpool.apple._cnn.padding import MPSNNPaddingMethod
from jaxpool.apple._cnn.pointwise import (
    MPSCNNBatchNormalization,
    MPSCNNCrossChannelNormalization,
    MPSCNNLogSoftMax,
    MPSCNNNeuron,
    MPSCNNSoftMax,
)
from jaxpool.apple._cnn.pooling import (
    MPSCNNDilatedPoolingMax,
    MPSCNNPoolingAverage,
    MPSCNNPoolingL2Norm,
    MPSCNNPoolingMax,
)
from jaxpool.apple._cnn.regions import MPSOffset, MTLOrigin, MTLRegion, MTLSize
from jaxpool.apple._cnn.upsampling import MPSCNNUpsamplingBilinear, MPSCNNUpsamplingNearest
from jaxpool.apple._cnn.variants import MPSCNNConvolutionTranspose, MPSCNNFullyConnected
from jaxpool.apple._coreml import to_coreml
from jaxpool.apple._enums import (
    MLCConvolutionType,
    MLCPaddingPolicy,
    MLCPoolingType,
    MPSCNNConvolutionFlags,
    MPSCNNConvolutionWeightsLayout,
    MPSCNNNeuronType,
    MPSCNNWeightsQuantizationType,
    MPSDataType,
    MPSGraphPaddingStyle,
    MPSGraphPoolingReturnIndicesMode,
    MPSGraphTensorNamedDataLayout,
    MPSImageEdgeMode,
    MPSImageFeatureChannelFormat,
    MPSNNConvolutionAccumulatorPrecisionOption,
)
from jaxpool.apple._graph.convolution import (
    MPSGraphConvolution2DOpDescriptor,
    MPSGraphDepthwiseConvolution2DOpDescriptor,
    convolution_2d,
    convolution_2d_data_gradient,
    convolution_2d_weights_gradient,
    convolution_transpose_2d,
    convolution_transpose_2d_data_gradient,
    convolution_transpose_2d_weights_gradient,
    depthwise_convolution_2d,
    depthwise_convolution_2d_data_gradient,
    depthwise_convolution_2d_weights_gradient,
)
from jaxpool.apple._graph.convolution_3d import (
    MPSGraphConvolution3DOpDescriptor,
    MPSGraphDepthwiseConvolution3DOpDescriptor,
    convolution_3d,
    convolution_3d_data_gradient,
    convolution_3d_weights_gradient,
    depthwise_convolution_3d,
    depthwise_convolution_3d_data_gradient,
    depthwise_convolution_3d_weights_gradient,
)
from jaxpool.apple._graph.pooling import (
    avg_pooling_2d,
    avg_pooling_2d_gradient,
    avg_pooling_4d,
    avg_pooling_4d_gradient,
    l2_norm_pooling_4d,
    l2_norm_pooling_4d_gradient,
    max_pooling_2d,
    max_pooling_2d_gradient,
    max_pooling_2d_gradient_from_indices,
    max_pooling_2d_return_indices,
    max_pooling_4d,
    max_pooling_4d_gradient,
    max_pooling_4d_gradient_from_indices,
    max_pooling_4d_return_indices,
)
from jaxpool.apple._graph.pooling_descriptors import (
    MPSGraphPooling2DOpDescriptor,
    MPSGraphPooling4DOpDescriptor,
)
from jaxpool.apple._mlc.convolution import MLCConvolutionDescriptor, MLCConvolutionLayer
from jaxpool.apple._mlc.pooling import MLCPoolingDescriptor, MLCPoolingLayer
from jaxpool.apple._picture import Picture

__all__ = [
    "BatchNormalization",
    "MLCConvolutionDescriptor",
    "MLCConvolutionLayer",
    "MLCConvolutionType",
    "MLCPaddingPolicy",
    "MLCPoolingDescriptor",
    "MLCPoolingLayer",
    "MLCPoolingType",
    "MPSCNNAdd",
    "MPSCNNArithmetic",
    "MPSCNNBatchNormalization",
    "MPSCNNConvolution",
    "MPSCNNConvolutionDataSource",
    "MPSCNNConvolutionDescriptor",
    "MPSCNNConvolutionFlags",
    "MPSCNNConvolutionTranspose",
    "MPSCNNConvolutionWeightsLayout",
    "MPSCNNCrossChannelNormalization",
    "MPSCNNDepthWiseConvolutionDescriptor",
    "MPSCNNDilatedPoolingMax",
    "MPSCNNFullyConnected",
    "MPSCNNKernel",
    "MPSCNNLogSoftMax",
    "MPSCNNMultiply",
    "MPSCNNNeuron",
    "MPSCNNNeuronType",
    "MPSCNNPoolingAverage",
    "MPSCNNPoolingL2Norm",
    "MPSCNNPoolingMax",
    "MPSCNNSoftMax",
    "MPSCNNSubPixelConvolutionDescriptor",
    "MPSCNNSubtract",
    "MPSCNNUpsamplingBilinear",
    "MPSCNNUpsamplingNearest",
    "MPSCNNWeightsQuantizationType",
    "MPSDataType",
    "MPSGraphConvolution2DOpDescriptor",
    "MPSGraphConvolution3DOpDescriptor",
    "MPSGraphDepthwiseConvolution2DOpDescriptor",
    "MPSGraphDepthwiseConvolution3DOpDescriptor",
    "MPSGraphPaddingStyle",
    "MPSGraphPooling2DOpDescriptor",
    "MPSGraphPooling4DOpDescriptor",
    "MPSGraphPoolingReturnIndicesMode",
    "MPSGraphTensorNamedDataLayout",
    "MPSImageEdgeMode",
    "MPSImageFeatureChannelFormat",
    "MPSNNConvolutionAccumulatorPrecisionOption",
    "MPSNNNeuronDescriptor",
    "MPSNNPaddingMethod",
    "MPSOffset",
    "MTLOrigin",
    "MTLRegion",
    "MTLSize",
    "Picture",
    "avg_pooling_2d",
    "avg_pooling_2d_gradient",
    "avg_pooling_4d",
    "avg_pooling_4d_gradient",
    "convolution_2d",
    "convolution_2d_data_gradient",
    "convolution_2d_weights_gradient",
    "convolution_3d",
    "convolution_3d_data_gradient",
    "convolution_3d_weights_gradient",
    "convolution_transpose_2d",
    "convolution_transpose_2d_data_gradient",
    "convolution_transpose_2d_weights_gradient",
    "depthwise_convolution_2d",
    "depthwise_convolution_2d_data_gradient",
    "depthwise_convolution_2d_weights_gradient",
    "depthwise_convolution_3d",
    "depthwise_convolution_3d_data_gradient",
    "depthwise_convolution_3d_weights_gradient",
    "from_mps_image",
    "from_unorm8",
    "l2_norm_pooling_4d",
    "l2_norm_pooling_4d_gradient",
    "max_pooling_2d",
    "max_pooling_2d_gradient",
    "max_pooling_2d_gradient_from_indices",
    "max_pooling_2d_return_indices",
    "max_pooling_4d",
    "max_pooling_4d_gradient",
    "max_pooling_4d_gradient_from_indices",
    "max_pooling_4d_return_indices",
    "to_coreml",
    "to_mps_image",
]
