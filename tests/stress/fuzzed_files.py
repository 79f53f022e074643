"""Networks from model files with damaged bytes, descriptions or arrays."""

import functools
import json

import numpy as np
import safetensors.numpy

import cudnngraph as cg
from tests.networks import ready
from tests.stress.fuzzed_networks import EXTREMES

VALUES = [
    *(None, True, False, 0.5, 1e308, float("nan"), float("inf"), 10**400, "", "same", "\0", "\ud800", "x" * 9999),
    *(
        "a#2",
        "a[0]",
        "a:b",
        "a.weight",
        "seed",
        "self",
        "handle",
        [],
        {},
        [[]],
        [1] * 5000,
        {"type": "custom", "name": []},
    ),
    *range(1, 5),
    *EXTREMES,
]
DTYPES = ["F64", "F32", "F16", "BF16", "I64", "I32", "U8", "BOOL", "C64", "F8_E4M3", "F4", "nonsense"]


def with_every_op(b):
    x, encode = b.input((2, 2, 6, 5), grad=True), b.conv(4, 3, stride=2, padding=1)
    h = b.dropout(0.1)(b.activation("prelu")(b.batch_norm()(encode(x))))
    h = b.deconv(2, 3, stride=2, padding=1, share=encode)(h, like=x)
    left, right = b.split([1, 1])(b.add()(x, h))
    h = b.multiply()(b.region_conv(1, 3)(left, right), b.scale([2.0], 1)(right))
    h = b.upsample(2, "bilinear")(b.pool(2, mode="max")(cg.NeutralModule(b, [1, 2])(h)))
    classes = b.dense(3)(b.reshape([3])(b.global_pool()(h)))
    net = cg.Network([x], [b.softmax()(h), classes], loss=[cg.Huber(), cg.CrossEntropy(weights=[1, 2, 3], ignore=9)])
    net.freeze("dense")
    return ready(net, cg.Adam(cg.Warmup(cg.Cosine(0.1, 5), 2), clip_norm=1))


def small(b):
    x, twice = b.input((2, 5, 2)), b.conv(2, 3, padding="same")
    return ready(cg.Network(x, twice(twice(x)), loss="mse"), cg.SGD(cg.StepDecay(0.1, 2), 0.9))


@functools.cache
def sound_file(build, path):
    build(cg.Builder(cg.Handle("cpu", threads=1), seed=0, layout="NHWC" if build is small else "NCHW")).save(path)
    return path.read_bytes()


def header_and_data(content):
    length = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def joined(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def places(entry):
    """Every (container, key) within."""
    for key in list(entry) if isinstance(entry, dict) else range(len(entry)) if isinstance(entry, list) else ():
        yield entry, key
        yield from places(entry[key])


def mutate(chance, entry, values):
    """Drop, rename or replace one part. Another part of the same type is the likeliest to get past the checks."""
    everywhere = list(places(entry))
    (container, key), dice = chance.choice(everywhere), chance.random()
    if dice < 0.05:
        del container[key]
    elif dice < 0.1 and isinstance(container, dict):
        container[str(chance.choice(values))] = container.pop(key)
    elif dice < 0.1:
        container.insert(chance.randrange(len(container)), container.pop(key))
    else:
        pool = [other[each] for other, each in everywhere] if dice < 0.5 else values
        alike = [each for each in pool if type(each) is type(container[key])]
        container[key] = json.loads(json.dumps(chance.choice(alike if alike and dice < 0.85 else pool)))


def damage_bytes(chance, content):
    start = chance.randrange(chance.choice([8, len(content), len(content)]))
    stop = start + chance.choice([1, 1, 4, 100, len(content)])
    digits = bytes(chance.choices(b"0123456789", k=chance.choice([1, 1, 9, 5000])))
    return content[:start] + chance.choice([b"", digits, chance.randbytes(len(content[start:stop]))]) + content[stop:]


def damage_header(chance, content):
    header, data = header_and_data(content)
    mutate(chance, header, [*VALUES, *DTYPES])
    return joined(header, data)


def damage_description(chance, content):
    header, data = header_and_data(content)
    description = json.loads(header["__metadata__"]["cudnngraph"])
    for _ in range(chance.choice([1, 1, 2, 3])):
        mutate(chance, description, VALUES)
    return joined(header | {"__metadata__": {"cudnngraph": json.dumps(description)}}, data)


def damage_arrays(chance, content):
    arrays = safetensors.numpy.load(content)
    name = chance.choice(sorted(arrays))
    array = arrays.pop(name)
    changed = [
        *(np.full_like(array, value) for value in (np.nan, np.inf, -1, 3e38)),
        *(np.zeros(array.shape, dtype) for dtype in (bool, np.int8, np.uint64, np.float16, np.complex64)),
        *(np.full(array.shape, 1e300), array[:0], array[None], np.zeros((), np.float32)),
    ]
    arrays[chance.choice([name, name, name, f"{name}:", "", *sorted(arrays)[:1]])] = chance.choice(changed)
    return safetensors.numpy.save(arrays, header_and_data(content)[0]["__metadata__"])


def network(chance, handle, folder):
    header, data = header_and_data(sound_file(chance.choice([with_every_op, small]), folder / "sound"))
    damage = chance.choice([damage_bytes, damage_header, damage_arrays, *[damage_description] * 5])
    (folder / "damaged").write_bytes(damage(chance, joined(header, data)))
    return cg.load(folder / "damaged", handle)
