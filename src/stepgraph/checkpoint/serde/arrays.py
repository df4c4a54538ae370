"""numpy's arrays and scalars. numpy is imported only when a value needs it."""

from math import prod
from typing import Any

from stepgraph.checkpoint.serde.wire import MAX_BYTES, OverLimit, Refusal, expect


def array_parts(array: Any) -> tuple[Any, ...]:
    """Return an array's dtype, shape, memory order and content."""
    from numpy.lib.format import dtype_to_descr

    dtype = array.dtype
    if array.nbytes > MAX_BYTES:  # A broadcast view can be far larger than its memory.
        raise OverLimit(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    if dtype.kind == "O":
        return "O", [*array.shape], order, [*array.ravel(order)]
    if dtype.hasobject or dtype.metadata or dtype.isbuiltin == 2:
        raise Refusal(f"its dtype, {dtype}, is more than its bytes. Convert it with astype()")
    # `longlong` is a type of its own, but is described as `int64`.
    description = dtype.char if dtype.char in "qQ" and dtype.isnative else dtype_to_descr(dtype)
    return description, [*array.shape], order, array.tobytes(order)


def build_array(description: Any, shape: list[int], order: Any, content: Any) -> Any:
    """Undo `array_parts`. Nothing larger than `content` is allocated."""
    import numpy
    from numpy.lib.format import descr_to_dtype

    dtype = descr_to_dtype(expect(description, str, list))
    count = prod(expect(length, int) for length in expect(shape, list))
    if dtype.kind == "O":
        flat = numpy.fromiter(expect(content, list), object, len(content))
    elif dtype.hasobject or count * dtype.itemsize != len(expect(content, bytes)):
        raise ValueError("an array's content does not fit its dtype and shape")
    else:
        flat = numpy.ndarray(count, dtype, bytearray(content))
    return flat.reshape(shape, order=order)


def scalar_parts(scalar: Any) -> tuple[Any, ...]:
    """Return a scalar's dtype and content."""
    import numpy

    # An array would drop the NULs at the end of a string.
    if isinstance(scalar, str):
        return None, str.__str__(scalar)
    if isinstance(scalar, bytes):
        return None, bytes(scalar)
    description, _, _, content = array_parts(numpy.asarray(scalar))
    return description, content


def build_scalar(description: Any, content: Any) -> Any:
    """Undo `scalar_parts`."""
    import numpy

    if description is not None:
        return build_array(description, [], "C", content)[()]
    return numpy.str_(content) if type(content) is str else numpy.bytes_(expect(content, bytes))
