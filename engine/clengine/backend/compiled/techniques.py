"""The special ways in which a kernel may be written. `backend/tuning.py` says when each pays."""

from enum import Enum


class Technique(Enum):
    MEMBERS_IN_LANES = "the lanes of a vector are members of a sweep"
    PATTERNS_IN_LANES = "the lanes of a vector are patterns"
    INTERLEAVED_PHASES = "phases share one loop"
    LOCKSTEP = "patterns move in lockstep"
    BLAS = "matrix products go to BLAS"
    SPARSE_PRODUCT = "matrix products skip the zeros of one factor"
    TRANSPOSED_COPY = "a matrix is transposed once for many patterns"
    TRANSPOSED_BLOCKS = "a transpose is copied in squares of whole vectors"
    KEPT_FACTORS = "factors are kept while their matrix stays the same"
    SHARED_FACTORS = "patterns are solved for together, with one matrix"
    SKIPPED_ZEROS = "inputs that are 0 are skipped"
    STREAMED_ROWS = "a large matrix is read row after row"
    FUSED_REDUCTIONS = "sums are gathered in the loops that make their summands"
    SHIFTED_LOADS = "units that are read at a distance are loaded as vectors"
    TILES = "neighbouring sums share their loads"
    INTERLEAVED_ARRAYS = "arrays that are looked up together share their cache lines"
    DIVIDED_PATTERNS = "threads share the patterns"
    DIVIDED_UNITS = "threads share the rows of long loops"
    OUTLINED = "each loop nest is a function of its own"
