"""Embeddings as packed 32-bit floats, and their similarity."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable
from typing import TypeAlias

Vector: TypeAlias = "array[float]"

# The score of a stored vector of another length than the query's. It sorts first, so it is seen.
INCOMPARABLE = math.inf


def pack(embedding: Iterable[float]) -> Vector:
    """Check what an embedding model returned, and keep it in four bytes a number."""
    vector = array("f", embedding)
    if not vector or not math.isfinite(sum(vector)):
        raise ValueError("The embedding model returned a vector that is empty or not finite.")
    return vector


class Cosine:
    """Gives the cosine similarity of vectors to one query; 0 if either is all zeros."""

    def __init__(self, query: Vector) -> None:
        self._query = tuple(query)
        self._norm = math.hypot(*query)

    def __call__(self, vector: Vector) -> float:
        if len(vector) != len(self._query):
            return INCOMPARABLE
        point = tuple(vector)
        norm = math.hypot(*point)
        if not norm or not self._norm:
            return 0.0
        # The law of cosines, because `dist` and `hypot` loop in C and Python 3.11 has no `sumprod`.
        distance = math.dist(point, self._query)
        return (norm**2 + self._norm**2 - distance**2) / (2 * norm * self._norm)
