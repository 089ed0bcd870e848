"""The networks, each written once for every side. `stages` can be cut short for a quick run."""

from benchmarks.layers import Layers, Tensor

Stages = tuple[tuple[int, ...], ...]

# expansion, channels, repeats, stride
MOBILENET_V2 = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# window, inner channels, channels, squeezed channels, hard-swish, stride
MOBILENET_V3 = (
    (3, 16, 16, 8, 0, 2),
    (3, 72, 24, 0, 0, 2),
    (3, 88, 24, 0, 0, 1),
    (5, 96, 40, 24, 1, 2),
    *[(5, 240, 40, 64, 1, 1)] * 2,
    (5, 120, 48, 32, 1, 1),
    (5, 144, 48, 40, 1, 1),
    (5, 288, 96, 72, 1, 2),
    *[(5, 576, 96, 144, 1, 1)] * 2,
)
# channels, residual blocks on the way down and again on the way up
DIFFUSION = ((64, 1), (128, 1), (256, 2))
# channels, repeats
RESNET_18 = ((64, 2), (128, 2), (256, 2), (512, 2))
# channels, repeats: ConvNeXt-T at a third of its depth
CONVNEXT = ((96, 1), (192, 1), (384, 3), (768, 1))
# channels, convolutions on the way down and again on the way up
UNET = ((32, 2), (64, 2), (128, 2), (256, 2))
# channels, repeats, channels a group
REGNET = ((48, 1, 8), (128, 2, 16), (256, 3, 32), (512, 1, 32))


def mobilenet_v2(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    x = layers.relu6(layers.conv_norm(x, 32, 3, 2))
    for expansion, channels, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = layers.channels(x) * expansion
            y = layers.relu6(layers.conv_norm(x, wide, 1)) if expansion > 1 else x
            y = layers.relu6(layers.conv_norm(y, wide, 3, stride, groups=wide))
            y = layers.conv_norm(y, channels, 1)
            x = x + y if x.shape == y.shape else y
    return layers.classify(layers.relu6(layers.conv_norm(x, 1280, 1)))


def mobilenet_v3(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    x = layers.hard_swish(layers.conv_norm(x, 16, 3, 2))
    for window, wide, channels, squeezed, swish, stride in stages:
        activate = layers.hard_swish if swish else layers.relu
        y = activate(layers.conv_norm(x, wide, 1)) if wide > layers.channels(x) else x
        y = activate(layers.conv_norm(y, wide, window, stride, groups=wide))
        if squeezed:
            gate = layers.conv(layers.relu(layers.conv(layers.mean(y), squeezed, 1)), wide, 1)
            y = y * layers.hard_sigmoid(gate)
        y = layers.conv_norm(y, channels, 1)
        x = x + y if x.shape == y.shape else y
    return layers.classify(layers.hard_swish(layers.conv_norm(x, 576, 1)))


def diffusion(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    """With no attention. The mean of the first features stands for the time's embedding."""

    def blocks(x: Tensor, channels: int, repeats: int) -> Tensor:
        for _ in range(repeats):
            y = layers.conv(layers.silu(layers.group_norm(x)), channels, 3)
            y = y + layers.conv(time, channels, 1)
            y = layers.conv(layers.silu(layers.group_norm(y)), channels, 3)
            x = y + (x if x.shape == y.shape else layers.conv(x, channels, 1))
        return x

    *levels, bottom = stages
    x, skips = layers.conv(x, stages[0][0], 3), []
    time = layers.mean(x)
    for level in levels:
        skips.append(blocks(x, *level))
        x = layers.conv(skips[-1], level[0], 3, 2)
    x = blocks(x, *bottom)
    for level in reversed(levels):
        x = layers.conv(layers.repeat_pixels(x), level[0], 3)
        x = blocks(layers.concatenate(skips.pop(), x), *level)
    return layers.conv(layers.silu(layers.group_norm(x)), 3, 3)


def resnet(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    x = layers.max_pool(layers.relu(layers.conv_norm(x, 64, 7, 2)), 3, 2, 1)
    for channels, repeats in stages:
        for _ in range(repeats):
            stride = channels // layers.channels(x)
            y = layers.relu(layers.conv_norm(x, channels, 3, stride))
            y = layers.conv_norm(y, channels, 3)
            x = layers.relu(y + (layers.conv_norm(x, channels, 1, 2) if stride > 1 else x))
    return layers.classify(x)


def convnext(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    x = layers.layer_norm(layers.conv(x, stages[0][0], 4, 4))
    for channels, repeats in stages:
        if channels != layers.channels(x):
            x = layers.conv(layers.layer_norm(x), channels, 2, 2)
        for _ in range(repeats):
            y = layers.layer_norm(layers.conv(x, channels, 7, groups=channels))
            x = x + layers.conv(layers.gelu(layers.conv(y, 4 * channels, 1)), channels, 1)
    return layers.classify(x)


def unet(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    def block(x: Tensor, channels: int, repeats: int) -> Tensor:
        for _ in range(repeats):
            x = layers.relu(layers.conv_norm(x, channels, 3))
        return x

    *levels, bottom = stages
    skips = []
    for level in levels:
        skips.append(block(x, *level))
        x = layers.max_pool(skips[-1], 2, 2, 0)
    x = block(x, *bottom)
    for channels, repeats in reversed(levels):
        x = block(layers.concatenate(skips.pop(), layers.upsample(x, channels)), channels, repeats)
    return layers.conv(x, 2, 1)


def regnet(layers: Layers, x: Tensor, stages: Stages) -> Tensor:
    x = layers.relu(layers.conv_norm(x, 32, 3, 2))
    for channels, repeats, group_width in stages:
        for stride in [2] + [1] * (repeats - 1):
            y = layers.relu(layers.conv_norm(x, channels, 1))
            y = layers.relu(layers.conv_norm(y, channels, 3, stride, channels // group_width))
            y = layers.conv_norm(y, channels, 1)
            x = layers.relu(y + (layers.conv_norm(x, channels, 1, 2) if stride > 1 else x))
    return layers.classify(x)
