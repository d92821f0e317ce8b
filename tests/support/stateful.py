"""Small models with state, and a check of a stream against the state passed by hand."""

import numpy as np
import onnx
from numpy.testing import assert_allclose
from support.onnx_text import floats, parse
from support.random_streams import assert_same_state, poisoned

import tenfuse

CACHE = {"past*": "present*"}


def attending():
    """One head of attention over a cache that grows. A token outside the table fails the call."""
    return parse(
        """(int64[batch, new] tokens, int64[1] last, float[batch, rows, 8] past)
            => (float[batch, 1, 8] y, float[batch, total, 8] present) {
          x = Gather(table, tokens)
          key = MatMul(x, w)
          present = Concat<axis=1>(past, key)
          turned = Transpose<perm=[0, 2, 1]>(present)
          scores = MatMul(x, turned)
          weights = Softmax<axis=-1>(scores)
          all = MatMul(weights, present)
          y = Gather<axis=1>(all, last)
        }""",
        table=floats(20, 8),
        w=floats(8, 8) / 3,
    )


def tokens(*rows, last=-1):
    return {"tokens": np.array(rows, np.int64), "last": np.array([last])}


def recurrent():
    return parse(
        """(float[batch, 4] x, int64[1] pick, float[batch, 4] past)
            => (float[batch, 1] y, float[batch, 4] present) {
          mixed = MatMul(past, w)
          sum = Add(mixed, x)
          present = Tanh(sum)
          y = Gather<axis=1>(present, pick)
        }""",
        w=floats(4, 4),
    )


def static_cache():
    """As `index_copy` is exported: rows go to given places in a cache of a fixed size."""
    return parse(
        """(float[2, new, 4] x, int64[new, 1] places, int64[1] pick, float[2, 12, 4] past)
            => (float[2, 1] y, float[2, 12, 4] present) {
          cache = Transpose<perm=[1, 0, 2]>(past)
          rows = Transpose<perm=[1, 0, 2]>(x)
          written = ScatterND(cache, places, rows)
          present = Transpose<perm=[1, 0, 2]>(written)
          sums = ReduceSum<keepdims=0>(present, one)
          y = Gather<axis=1>(sums, pick)
        }""",
        one=[1],
    )


def placed(*places, pick=0):
    x = floats(2, len(places), 4, seed=places[0] % 100)
    return {"x": x, "places": np.array(places)[:, None], "pick": np.array([pick])}


def merged():
    """As Hugging Face merges an encoder-decoder's first step with its later ones."""
    return parse(
        """(float[batch, new, 4] x, float[batch, source, 4] encoded, bool[1] use_cache_branch,
            float[batch, rows, 4] past_own, float[batch, source_out, 4] past_cross)
            => (float[batch, 1, 4] y, float[a, b, 4] present_own, float[c, d, 4] present_cross) {
          y, present_own, present_cross = If(use_cache_branch) <
            then_branch = later () => (y1, own1, cross1) {
              key1 = MatMul(x, w)
              own1 = Concat<axis=1>(past_own, key1)
              cross1 = Identity(nothing)
              a1 = ReduceSum(own1, one)
              b1 = ReduceSum(past_cross, one)
              y1 = Add(a1, b1)
            },
            else_branch = first () => (y2, own2, cross2) {
              own2 = MatMul(x, w)
              cross2 = MatMul(encoded, v)
              a2 = ReduceSum(own2, one)
              b2 = ReduceSum(cross2, one)
              y2 = Add(a2, b2)
            }>
        }""",
        w=floats(4, 4),
        v=floats(4, 4, seed=1),
        one=[1],
        nothing=np.zeros((0, 1, 4), np.float32),
    )


def decoded(new, cached, source=5):
    x, encoded = floats(2, new, 4, seed=cached), floats(2, source, 4)
    return {"x": x, "encoded": encoded, "use_cache_branch": np.array([cached])}


def grouped(rows="rows", attributes="", sinks="", total="total"):
    """Two layers as ONNX Runtime's builder writes them. `total` may be the input `given`."""
    layer = """{y}, present_k{n}, present_v{n} = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, do_rotary=1 {attributes}>
        ({x}, "", "", past_k{n}, past_v{n}, lasts, {total}, cos, sin, "", "", "{sinks}")"""
    named = {"attributes": attributes, "sinks": sinks, "total": total}
    caches = [f"{side}{n}" for n in "01" for side in "kv"]
    model = parse(
        f"""(float[batch, new, 64] x, int64[batch, length] mask, int32 given, int64[1] last,
            {", ".join(f"float[batch, 1, {rows}, width] past_{x}" for x in caches)})
            => (float[batch, 1, 32] y,
            {", ".join(f"float[batch, 1, length, width] present_{x}" for x in caches)}) {{
          counts = ReduceSum<keepdims=0>(mask, one)
          wide = Sub(counts, one)
          lasts = Cast<to=6>(wide)
          shape = Shape<start=1>(mask)
          length = Squeeze(shape)
          total = Cast<to=6>(length)
          {layer.format(x="x", y="h", n=0, **named)}
          mixed = MatMul(h, w)
          {layer.format(x="mixed", y="all", n=1, **named)}
          y = Gather<axis=1>(all, last)
        }}""",
        one=[1],
        w=floats(32, 64) / 4,
        cos=np.cos(floats(400, 8)),
        sin=np.sin(floats(400, 8)),
        sinks=floats(2),
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def step(new, *lengths, width=None, last=-1):
    """Feeds for `grouped`, with the length of each batch row."""
    mask = np.arange(width or max(lengths)) < np.array(lengths)[:, None]
    return {
        "x": floats(len(lengths), new, 64, seed=lengths[0]),
        "mask": mask.astype(np.int64),
        "given": np.array(max(lengths), np.int32),
        "last": np.array([last]),
    }


def follow(source, calls, start, *, initial=None, state=CACHE, through=None, **options):
    """Each call gives what a model without state gives from `start` on, and `run` does too.

    A call that this refuses must leave the stream as it was. Returns the model and its stream.
    `through` turns the model into what starts that stream.
    """
    model, plain = tenfuse.compile(source, state=state, **options), tenfuse.compile(source)
    outputs = {name: model._variants.state[name] for name in start}
    with poisoned():
        stream, past = (through(model) if through else model).start(initial), start
        for feeds in calls:
            try:
                expected = plain.run(feeds | past)
            except tenfuse.InputError:
                before = stream.state()
                with np.testing.assert_raises(tenfuse.InputError):
                    stream.run(feeds)
                assert_same_state(stream.state(), before)
                continue
            by_hand, results = model.run(feeds | past), stream.run(feeds)
            past = {x: expected[y] if expected[y].size else past[x] for x, y in outputs.items()}
            assert list(by_hand) == list(expected)
            assert list(results) == [x for x in expected if x not in outputs.values()]
            for actual, wanted in (
                (by_hand, expected),
                (results, expected),
                (stream.state(), past),
            ):
                for name, array in actual.items():
                    assert_allclose(array, wanted[name], 1e-4, 1e-5, err_msg=name, strict=True)
    return model, stream


def zeros(model, shape):
    return {x.name: np.zeros(shape, np.float32) for x in model.graph.input if "past" in x.name}
