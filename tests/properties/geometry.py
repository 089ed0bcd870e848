"""Random sizes and window arguments, drawn so that the awkward ones are the common ones."""

from typing import NamedTuple

from tests.conftest import DEVICES
from tests.support import reference

LONGEST_WINDOW = {1: 40, 2: 12, 3: 4}
LONGEST_AXIS = {1: 96, 2: 24, 3: 12}
NAMED_PADDINGS = ("VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT")


class Along(NamedTuple):
    """The arguments of one windowed axis."""

    size: int
    window: int
    stride: int
    dilation: int
    padding: str | tuple

    @property
    def span(self):
        return (self.window - 1) * self.dilation + 1

    def outputs(self, ceil_mode=False):
        return len(reference.starts(self.size, self.span, self.stride, self.padding, ceil_mode))


def axis_count(random):
    return random.choices([1, 2, 3], [8, 9, 3])[0]


def axis_size(random, count):
    longest = LONGEST_AXIS[count]
    whole_shards = DEVICES * random.randint(1, max(longest // DEVICES, 1))
    few = random.randint(2, DEVICES + 1)
    return random.choice([1, few, random.randint(1, longest), whole_shards, whole_shards])


def windowed_axes(random, ceil_mode=False):
    """One to three axes, each with at least one window."""
    count = axis_count(random)
    named = random.choices([None, *NAMED_PADDINGS], [12, 4, 4, 3, 1, 1, 1])[0]
    dilated = random.random() < 0.35
    axes = []
    while len(axes) < count:
        along = _along(random, count, named, dilated)
        if 0 < along.outputs(ceil_mode) <= 2 * LONGEST_AXIS[count]:
            axes.append(along)
    return axes


def _along(random, count, named, dilated):
    size, longest = axis_size(random, count), LONGEST_WINDOW[count]
    as_long_as_axis = max(min(size - random.choice([0, 0, 1]), 2 * longest), 1)
    window = random.choice([1, 2, 3, 3, random.randint(1, longest), as_long_as_axis])
    past_the_data = size + random.randint(0, 3 * size)
    dilation = random.choice([1, 2, 2, 3, random.randint(1, 9), past_the_data]) if dilated else 1
    span = (window - 1) * dilation + 1
    past_the_window = span + random.randint(1, 4)
    stride = random.choice([1, 1, 1, 2, 2, 3, window, window, past_the_window, size + 1])

    def edge():
        return random.choice([0, 0, 1, span // 2, span - 1, span + random.randint(0, stride + 2)])

    return Along(size, window, stride, dilation, named or (edge(), edge()))


def window_options(axes):
    """`strides`, `dilation` and `padding`, as the operations take them."""
    _, _, strides, dilation, padding = zip(*axes)
    padding = padding[0] if padding[0] in NAMED_PADDINGS else padding
    return dict(strides=strides, dilation=dilation, padding=padding)


def padding_mode(random, axes):
    """Mostly nothing. Two of the named paddings come with a mode of their own."""
    if axes[0].padding in ("CIRCULAR", "REFLECT") or random.random() < 0.8:
        return {}
    return dict(padding_mode=random.choice(["reflect", "edge", "wrap"]))


def channel_count(random):
    return random.choice([1, 2, 3, 4, 8, 16, 32, 64, random.randint(1, 20), random.randint(1, 70)])


def grouped_channels(random):
    """Groups, and the input and output channels of each."""
    kind = random.choice(["dense", "dense", "depthwise", "multiplier", "grouped"])
    if kind == "dense":
        return 1, channel_count(random), channel_count(random)
    if kind == "depthwise":
        return channel_count(random), 1, 1
    groups = random.choice([2, 2, 3, 4, 8, 17])
    inputs, outputs = (random.choice([2, 3, 4, random.randint(1, 70 // groups)]) for _ in range(2))
    return groups, 1 if kind == "multiplier" else inputs, outputs


def batch_size(random):
    return random.choice([1, 1, 2, 3, DEVICES])


def data_layout(random, count):
    letters = "DHW"[-count:]
    any_order = shuffled(random, f"N{letters}C")
    return random.choice([f"N{letters}C", f"N{letters}C", f"NC{letters}", any_order])


def shuffled(random, letters):
    return "".join(random.sample(letters, len(letters)))


def windowed_letters(layout):
    return layout.replace("N", "").replace("C", "")


def data_shape(layout, batch, sizes, channels):
    named = {"N": batch, "C": channels, **dict(zip(windowed_letters(layout), sizes))}
    return tuple(named[letter] for letter in layout)
