"""A sparse matrix as plain data. What it stands for depends on where in a spec it is."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from clengine.plugin.numeric import numbers
from clengine.plugin.options import Count, Options, written_as

SPARSE = "sparse_matrix"


def _indices(given: Any) -> np.ndarray:
    return numbers(given)


def _entries(given: Any) -> np.ndarray:
    # Whether an infinity is allowed is known only where the matrix is used.
    array = np.asarray(given)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise ValueError("expected real numbers, none of them NaN.")
    return array


class SparseMatrix(Options):
    """The form that a SciPy sparse matrix has in a stored spec. Entries not listed are 0."""

    type: Literal["sparse_matrix"] = "sparse_matrix"
    shape: list[Count] = Field(min_length=1, description="Of the whole matrix.")
    index: Annotated[np.ndarray, PlainValidator(_indices), written_as("numbers")] = Field(
        description="A row of indices for each entry."
    )
    values: Annotated[np.ndarray, PlainValidator(_entries), written_as("numbers")] = Field(
        description="The entries, in the same order."
    )

    symmetric: bool = Field(
        default=False, description="Each entry stands for its mirror image too."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.values.ndim != 1 or self.index.size != len(self.values) * len(self.shape):
            raise ValueError("'index' needs one row for each of the 'values'.")
        if (self.index % 1).any() or ((self.places < 0) | (self.places >= self.shape)).any():
            raise ValueError(f"'index' must hold whole numbers within the shape {self.shape}.")
        if self.symmetric and self.shape != [self.shape[0]] * 2:
            raise ValueError("only a square matrix can be symmetric.")
        return self

    @property
    def places(self) -> np.ndarray:
        return self.index.astype(np.int64).reshape(-1, len(self.shape))

    def unfolded(self) -> "SparseMatrix":
        """The same matrix with both of its triangles listed, row by row."""
        if not self.symmetric:
            return self
        apart = self.places[:, 0] != self.places[:, 1]
        index = np.concatenate([self.places, self.places[apart, ::-1]])
        values = np.concatenate([self.values, self.values[apart]])
        order = np.lexsort(index.T[::-1])
        return SparseMatrix(shape=self.shape, index=index[order], values=values[order])

    def dense(self) -> np.ndarray:
        try:
            array = np.zeros(self.shape)
        except MemoryError:
            raise ValueError(f"in full, a matrix of shape {self.shape} fits no memory.") from None
        whole = self.unfolded()
        np.add.at(array, tuple(whole.places.T), whole.values)
        return array

    def at(self, places: np.ndarray) -> np.ndarray:
        """Of a matrix with two axes, the entry for each row of indices."""
        from scipy.sparse import csr_array

        whole = self.unfolded()
        matrix = csr_array((whole.values.astype(float), tuple(whole.places.T)), tuple(self.shape))
        return matrix[places[:, 0], places[:, 1]]


def sparse_as_data(matrix: Any, may_be_symmetric: bool = True) -> dict[str, Any]:
    """The keys of a `SparseMatrix` for one of SciPy: its nonzero entries, row by row."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    index = np.column_stack(entries.coords)
    order = np.lexsort(index.T[::-1])
    is_square = entries.ndim == 2 and entries.shape[0] == entries.shape[1]
    is_symmetric = may_be_symmetric and is_square and not (entries != entries.T).nnz
    if is_symmetric:
        order = order[index[order, 0] <= index[order, 1]]
    return {
        "type": SPARSE,
        "shape": [int(size) for size in entries.shape],
        "index": index[order],
        "values": entries.data[order],
        "symmetric": is_symmetric,
    }


def is_sparse(given: Any) -> bool:
    return (
        isinstance(given, dict) and isinstance(given.get("type"), str) and given["type"] == SPARSE
    )
