"""Networks from Builder calls whose arguments are mostly sound, often extreme and sometimes nonsense."""

import fractions
from contextlib import suppress

import numpy as np

import cudnngraph as cg
from cudnngraph.core import flags
from tests.api.test_hostile_arguments import hostile_values

EXTREMES = [0, -1, 7, 17, 255, 4096, 4097, 2**16, 2**20, 2**24, 2**30, 2**31 - 1, 2**31, 2**64]
NONSENSE = [
    *hostile_values(),
    *(10**5000, -(10**5000), [10**5000], {10**5000: 1}, fractions.Fraction(10**5000, 3), range(10**5000)),
    *(np.int8(127), np.uint64(2**63), np.float16(0.5), np.longdouble(1), np.timedelta64(1), np.datetime64(1, "s")),
    *(1e299, -1e299, 5e-324, np.ma.masked, np.broadcast_to(1, (10**12,)), range(1, 10**6), [1] * 5000, "1" * 10**5),
]
FLAG_CHOICES = {
    "layout": flags.Layout,
    "dtype": ["float32", "float64"],
    "conv_mode": flags.ConvMode,
    "activation_mode": flags.ActivationMode,
    "pooling_mode": flags.PoolingMode,
    "batch_norm_mode": flags.BatchNormMode,
}


class Arguments:
    def __init__(self, chance):
        self.chance, self.axes = chance, chance.choice([1, 2, 2, 3])

    def one_of(self, *sound):
        return self.chance.choice(NONSENSE if self.chance.random() < 0.02 else sound)

    def size(self, least=1, most=3):
        return self.one_of(*(EXTREMES if self.chance.random() < 0.06 else range(least, most + 1)))

    def sizes(self, least=1, most=3):
        return self.one_of(self.size(least, most), [self.size(least, most) for _ in range(self.axes)])

    def padding(self):
        pairs = [(self.size(0), self.size(0)) for _ in range(self.axes)]
        return self.one_of("same", 0, self.sizes(0, 2), pairs)

    def flag(self):
        return self.one_of(False, True)

    def window(self):
        return {"stride": self.sizes(1, 2), "padding": self.padding(), "dilation": self.sizes(1, 2)}

    def filters(self):
        return {**self.window(), "groups": self.one_of(1, 1, self.size()), "bias": self.flag()}

    def branches(self):
        return {
            "channels": [self.size(), self.size()],
            "kernel": self.sizes(2, 4),
            "padding_offset": self.sizes(-1, -1),
        }


# Each takes the Builder, the arguments, the last value and any earlier one.
LAYERS = [
    lambda b, a, x, _: b.conv(a.size(), a.sizes(), ceil_mode=a.flag(), binary=a.flag(), **a.filters())(x),
    lambda b, a, x, _: b.deconv(a.size(), a.sizes(), output_padding=a.sizes(0, 0), **a.filters())(x),
    lambda b, a, x, other: b.deconv(a.size(), a.sizes(), **a.filters())(x, like=other),
    lambda b, a, x, _: b.deconv(a.size(), a.sizes(), share=a.one_of(None, *b._layers.values()))(x),
    lambda b, a, x, _: b.region_conv(a.size(), a.sizes(3, 3), dilation=a.sizes())(x, b.conv(1, 1)(x)),
    lambda b, a, x, _: b.dense(a.size(), bias=a.flag(), name=a.one_of(None, "conv", "a.b"))(x),
    lambda b, a, x, _: b.pool(a.sizes(), stride=a.sizes(), padding=a.padding(), ceil_mode=a.flag())(x),
    lambda b, a, x, _: b.global_pool(mode=a.one_of(None, "max"))(x),
    lambda b, a, x, _: b.upsample(a.sizes(), a.one_of("nearest", "bilinear"))(x),
    lambda b, a, x, _: b.batch_norm(eps=a.one_of(1e-5, 1e-300), momentum=a.one_of(0, 0.1, 1))(x),
    lambda b, a, x, _: b.dropout(a.one_of(0, 0.5, 1 - 1e-16))(x),
    lambda b, a, x, _: b.activation(a.one_of(None), a.one_of(None, 0, 0.2, 1e200))(x),
    lambda b, a, x, _: b.softmax(over=a.one_of("channels", "sample"))(x),
    lambda b, a, x, _: b.scale(a.one_of(2, [1, 2], 1e200), a.one_of(0, -1e200))(x),
    lambda b, a, x, _: b.reshape(a.one_of([int(np.prod(x._slot.dims[1:]))], a.sizes()))(x),
    lambda b, a, x, _: b.split(a.sizes(1, 2))(x)[-1],
    lambda b, a, x, other: b.concat()(x, a.one_of(x, other)),
    lambda b, a, x, other: b.add()(x, a.one_of(x, other)),
    lambda b, a, x, other: b.multiply()(x, a.one_of(x, other)),
    lambda b, a, x, _: a.chance.choice([b.add(), *b._layers.values()])(x),
    lambda b, a, x, _: cg.CompressionModule(b, **a.branches())(x),
    lambda b, a, x, other: cg.DecompressionModule(b, **a.branches())(x, like=a.one_of(None, other)),
    lambda b, a, x, _: cg.NeutralModule(b, **a.branches(), dilations=a.one_of(None, [a.sizes(), a.sizes()]))(x),
    lambda b, a, x, _: cg.VanillaModule(b, a.size(), a.sizes(), **a.window())(x),
    lambda b, a, x, _: b.random_tensor(a.one_of([a.size(), a.size()]), a.one_of(0), a.one_of(1)) and x,
    lambda b, a, x, _: b.tensor(a.one_of((a.size(), a.size()))) and x,
]


def network(chance, handle, folder):
    a = Arguments(chance)
    b = cg.Builder(handle, seed=a.one_of(0), **{name: a.one_of(*each) for name, each in FLAG_CHOICES.items()})
    values = [b.input(a.one_of([a.size(2, 6) for _ in range(2 + a.axes)]), grad=a.flag())]
    for _ in range(chance.randint(1, 6)):
        with suppress(cg.Error):  # a refusal must leave the Builder fit for use
            values.append(chance.choice(LAYERS)(b, a, values[-1], chance.choice(values)))
    losses = ("mse", "l1", "huber", "binary_cross_entropy", "cross_entropy")
    return cg.Network(values[0], a.one_of(values[-1], values[-2:]), loss=a.one_of(*losses))
