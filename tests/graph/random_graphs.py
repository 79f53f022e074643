"""Seeded random networks, rich in the patterns that fusion looks for and in near misses of them."""

import random

import cudnngraph as cg
from tests.cases.case import Case, Mask

ACTIVATIONS = [mode.value for mode in cg.ActivationMode]


class Grower:
    """Each move makes a new value from one that exists, keeping its size."""

    def __init__(self, b, x, mask, seed):
        self.b, self.mask, self.dice = b, mask, random.Random(seed)
        self.values, self.reusable = [x], []

    def grow(self):
        moves = [self.conv, self.branches, self.residual, self.activation] * 3
        moves += [self.down_and_up, self.region, self.reuse, self.concat, self.piece, self.gate, self.other]
        self.values.append(self.region(self.values[0]))  # so that the mask is used
        must = self.values[-1]
        for _ in range(self.dice.randint(3, 9)):
            x = self.values[-1] if self.dice.random() < 0.7 else self.dice.choice(self.values)
            self.values.append(self.dice.choice(moves)(x))
        return [self.values[-1], must, *self.dice.sample(self.values, self.dice.randint(0, 1))]

    def channels(self, x):
        return x._slot.channels

    def conv(self, x, channels=None, make=None, stride=1, **like):
        dice, channels = self.dice, channels or self.dice.randint(1, 11)
        make = make or dice.choice([self.b.conv, self.b.conv, self.b.deconv])
        groups = dice.choice([g for g in (1, 1, 2, 3) if channels % g == 0 == self.channels(x) % g])
        window = {"stride": stride, "dilation": dice.randint(1, 3), "padding": "same"}
        layer = make(channels, dice.randint(1, 4), groups=groups, bias=dice.random() < 0.7, **window)
        self.reusable += [(layer, self.channels(x))] if stride == 1 else []
        return layer(x, **like)

    def branches(self, x, make=None, **options):
        make = make or self.dice.choice([self.b.conv, self.b.deconv, None])
        return self.b.concat()(*(self.conv(x, make=make, **options) for _ in range(self.dice.randint(1, 3))))

    def residual(self, x):
        skip = self.dice.choice(self.values)
        return self.b.add()(*self.dice.sample([self.conv(x, self.channels(skip)), skip], 2))

    def activation(self, x):
        return self.b.activation(self.dice.choice(ACTIVATIONS))(x)

    def down_and_up(self, x):
        small = self.activation(self.branches(x, self.b.conv, stride=2))
        return self.branches(small, self.b.deconv, stride=2, like=x)

    def region(self, x):
        layer = self.b.region_conv(self.dice.randint(1, 9), 3, dilation=self.dice.randint(1, 2))
        return self.activation(layer(x, self.mask))

    def reuse(self, x):
        fitting = [layer for layer, channels in self.reusable if channels == self.channels(x)]
        return self.dice.choice(fitting)(x) if fitting else self.region(x)

    def concat(self, x):
        return self.b.concat()(x, self.dice.choice(self.values))

    def piece(self, x):
        return self.dice.choice(self.b.split(min(self.channels(x), 2))(x))

    def gate(self, x):
        return self.b.multiply()(x, self.b.activation("sigmoid")(self.conv(x, self.channels(x))))

    def other(self, x):
        b = self.b
        return self.dice.choice([b.batch_norm(), b.dropout(0.3), b.pool(3, stride=1, padding=1)])(x)


def random_case(seed: int) -> Case:
    dice = random.Random(seed)
    batch, size = dice.randint(1, 3), [dice.randint(4, 9) for _ in range(dice.choice([1, 2, 2, 2]))]
    return Case(
        f"graph {seed}",
        [(batch, dice.randint(1, 6), *size), Mask((batch, 1, *size), (0.7,))],
        lambda b, x, mask: Grower(b, x, mask, seed).grow(),
        layout=dice.choice(list(cg.Layout)),
        conv_mode=dice.choice(list(cg.ConvMode)),
    )
