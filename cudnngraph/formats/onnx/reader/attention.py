"""Two matrix products with a softmax between them, as one attention layer."""

import math

from ....graph import ops
from .call import Call
from .formulas import product
from .patterns import is_near, multiple, scaled
from .values import Draft, Value


def attention(call: Call, shares: Value, value: Value) -> Value | None:
    """shares @ value, if the shares are softmax(factor * query @ key) and nothing is broadcast."""
    rank = len(shares.dims)
    if not isinstance(shares, Draft) or shares.op != ops.Softmax(axis=rank - 1):
        return None
    factor, scores = multiple(shares.inputs[0])
    if scores not in call.context.factors:
        return None
    query, key = call.context.factors[scores]
    (samples, *heads, _, depth), width = query.sizes, value.sizes[-1]
    is_static = all(isinstance(size, int) for size in (*heads, depth, width))
    if not is_static or not query.sizes[:-2] == key.sizes[:-2] == value.sizes[:-2] or value.dims[-2] != key.dims[-1]:
        return None
    swap = [*range(rank - 2), rank - 1, rank - 2]
    # The layer has the features of all heads as its channels, and the tokens as its pixels.
    query, value = call.transposed(query, swap), call.transposed(value, swap)
    queries, keys, values = (
        call.reshaped(each, (samples, product(each.sizes[1:-1]), each.sizes[-1])).draft for each in (query, key, value)
    )
    factor *= math.sqrt(query.dims[-2])
    queries = queries if is_near(factor, 1) else scaled(call, queries, factor)
    y = call.layer(ops.Attention(heads=math.prod(query.dims[1:-2])), queries, keys, values)
    return call.transposed(call.reshaped(y, (samples, *heads, width, query.sizes[-1])), swap)
