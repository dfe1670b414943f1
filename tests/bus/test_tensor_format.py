import numpy as np
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from voxfleet_shared.tensor_format import SerialisedTensors, load_tensors

DTYPES = st.sampled_from(["f2", "f4", "f8", "i2", "i4", "i8", "u1", "?"])
SHAPES = arrays.array_shapes(min_dims=0, min_side=0)
TENSORS = st.dictionaries(st.text(max_size=4), arrays.arrays(DTYPES, SHAPES), max_size=3)


def described(tensors):
    return {name: (it.dtype, it.shape, it.tobytes()) for name, it in tensors.items()}


@given(TENSORS, st.integers(1, 200))
def test_the_library_reads_what_we_write(tensors, size):
    tensors = {name: each.T for name, each in tensors.items()}  # Which need not be contiguous.
    *whole, last = SerialisedTensors(tensors, {"name": "Zoë"}).parts(size)
    assert {len(part) for part in whole} <= {size}
    assert described(safetensors.numpy.load(b"".join([*whole, last]))) == described(tensors)


@given(TENSORS)
def test_we_read_what_the_library_writes(tensors):
    content = np.frombuffer(safetensors.numpy.save(tensors, {"name": "Zoë"}), np.uint8)
    assert described(load_tensors(content)) == described(tensors)
