"""The thresholds at which the backends choose one way over another, each with its reason.

Both ways compute the same, up to rounding, so a change here changes only the speed. Measure it with
the scripts in `benchmarks/`. `clengine explain --kernel` shows what is chosen for a spec.
"""

# What the lanes of a vector stand for (compiled/layout.py)

LEAST_MEMBERS_IN_LANES = 3
"""With fewer members, most lanes would be spare."""
LARGEST_BUFFER_IN_LANES = 400
"""In entries. Members side by side fill every lane, but multiply what has to stay in the cache."""
LARGEST_BUFFER_IN_LANES_UNIT_BY_UNIT = 50_000
"""The same where units move one at a time or along edges. Units could not fill the lanes there."""
LARGEST_BUFFER_IN_WIDE_LANES = 4096
"""In entries. Up to this, patterns fill several registers, and still stay in the cache."""
REGISTERS_OF_MEMBERS = ((64, 4), (4, 2), (0, 1))
"""From so many registers' worth of members, a vector has so many registers. Wider vectors hide more
latency, but leave more lanes spare, and wait longer for their slowest member."""

# The width of vectors (compiled/layout.py, compiled/loops.py)

MOST_REGISTERS = 8
"""Of one vector: enough independent sums to keep the multipliers busy."""
LEAST_REGISTERS = 4
"""A long axis is padded until vectors of at least so many registers divide it."""
REGISTERS_WITH_FUNCTIONS = 4
"""A polynomial keeps several values alive for each register of its argument."""
REGISTERS_FOR_SUMS = 12
"""The sums of one loop share so many. Of the 16 that x86 has, the others hold the summands."""
LEAST_REGISTERS_OF_A_SUM = 2
"""With one, each addition would wait for the last."""
SHORTEST_SPLIT_SUM = 64
"""In summands. From so many, a sum of one or two registers has several totals, which overlap."""
CACHE_SET_BYTES = 1024
"""Rows whose length is a multiple of this would share a few cache sets, so get a spare line."""

# Rearranged loops (compiled/schedule.py)

LATENCY_BOUND = 16
"""Up to this many entries in its arrays, a loop waits on its own results rather than on arithmetic,
and phases are interleaved."""
LARGE_MATRIX, SHORTEST_SIDE = 2**11, 32
"""A matrix with this many entries, and no side shorter than this, is best used for many patterns
while it passes through the cache once."""
LEAST_PATTERNS_IN_LOCKSTEP = 8
"""Fewer would not make a matrix product that is worth it."""
MOST_PATTERNS_IN_LOCKSTEP = 128
"""All of them wait for the slowest, and their states have to stay in the cache."""
LEAST_GEMM_SIDE, LEAST_GEMM_WORK = 8, 2**19
"""Below these, the call of BLAS and its packing cost more than a plain loop."""
LEAST_SPARSE_PRODUCT_SIDE = 32
"""With fewer rows, a strip would be copied for little use. With fewer summands, lists are short."""
WIDEST_VECTOR = 16
"""In lanes. A side of a sparse product is no shorter, so that it is padded to whole registers."""
NARROW_ROW_REGISTERS, LEAST_PATTERNS_FOR_A_COPY = 2, 16
"""Summing along so short a row is mostly adding up lanes. So many patterns pay for a transpose."""
LEAST_ROWS_FOR_A_COPY = 64
"""Of a matrix with such short rows. In its transpose they fill the lanes."""

# Loop nests (compiled/nests.py, compiled/loops.py, compiled/tiles.py, compiled/printer.py)

LOOK_BACK = 6
"""An assignment looks for a nest to join among so many before it. That bounds the search."""
MOST_FUSED_SUMS = 24
"""So many sums can be gathered on the way through a nest, with their rows still in the cache."""
LEAST_TILED_REGISTER_BYTES = 32
"""With AVX, tiles beat BLAS, which packs its matrices anew in each call. Narrower registers are
mostly ARM's, where BLAS may have a matrix unit."""
LEAST_TILED_WORK = 2**14
"""In products. A smaller matrix product is not worth the longer code."""
SHORTEST_TILED_SUM = 8
"""For fewer summands, the loads that a tile would share are few beside its stores."""
REGISTERS_OF_A_TILE, USUAL_TILE_LENGTH = 24, 6
"""Of the 32 that come with 512 bits. Six sums of four registers need ten loads for 24 products."""
LONG_ROW_BYTES, CACHE_BYTES = 1024, 2**19
"""A matrix with rows so long, which the cache cannot hold, is read row after row."""
ROWS_AT_ONCE, REGISTERS_OF_A_ROW = 4, 2
"""Of such a matrix: each load and store of the target serves so many rows, in vectors so wide."""
SHORTEST_SHIFTED_AXIS = 256
"""On a shorter ring or chain, most vectors would cross its seam, and be loaded lane by lane."""
SCATTERED = 2048
"""From this many units on, a lookup at a random one misses the nearest cache. Arrays that are
looked up together then share their cache lines."""
LARGEST_MULTIPLIED_POWER = 16
"""Up to this whole or half exponent, a few multiplications cost less than a call of `pow`."""

# Threads that share one member (compiled/team.py, compiled/gemm.py, compiled/barrier.py)

MANY_UNITS = 8192
"""From this many units on, the rows of a nest are worth sharing between threads."""
MANY_UNITS_WITH_SUMS = 256
"""The same where each unit has a dense sum."""
MUCH_WORK = 2**17
"""In multiplications. A barrier costs about as much as some thousands of them."""
MUCH_WORK_ON_A_MATRIX = 4 * MUCH_WORK
"""A pass over the entries of a matrix waits on memory, so a second thread gains less."""
MANY_PATTERNS = 8
"""From so many, threads share the patterns of a set rather than the units of each."""
GEMM_BLOCK_SIDE = 256
"""A product with a side this long is cut in two, and into more blocks while each stays this long.
BLAS packs the other factor anew for each block, which costs one thread up to 3%."""
LEAST_DIVIDED_GEMM_WORK = 2**22
"""In multiplications. A smaller product takes little longer than handing its result around."""
PATIENT_LOOKS = 20_000
"""After so many looks at a barrier, the thread that is late may be waiting for this core."""

# How many threads work on a call (compiled/crew.py, compiled/pace.py). Times are in seconds.

BRIEF_CALL_SECONDS = 3e-4
"""Waking other threads would take about as long as so short a call."""
LOOK_SECONDS = 0.01
"""How often a team's speed is looked at during a call."""
LEAST_GAIN = 1.1
"""A larger team must be so many times as fast. For less, its cores are left to other jobs."""
FIRST_WAIT = 0.02
"""So long a size is measured before the next is first tried."""
LEAST_WAIT, LONGEST_WAIT = 0.25, 8.0
"""Before a size that has lost time is tried again."""
SHARE_FOR_TRYING = 0.03
"""Of that wait, a try may lose so much."""
UNEVEN_BARRIERS = 8
"""A team may fall behind by so many barriers more, as they are not evenly spaced."""
MOST_SAVED = 0.25
"""Of what a team has saved, it may lose so much again, as when another job starts."""
MEMORY_SECONDS = 0.25
"""A speed is the mean over about this long."""
REMEASURE_SECONDS = 30.0
"""So often, a team makes one call at half its size."""
TASKS_PER_THREAD = 16
"""Short tasks, taken by whichever thread is free, even out members of unequal cost."""

# The time that compiling takes (compiled/source.py, compiled/code.py, compiled/translate.py)

LONGEST_IN_ONE_FUNCTION = 600
"""In statements. In one function, values stay in registers, and a small network runs 10 to 45%
faster. LLVM takes about two seconds for so many, and ten times that for three times as many."""
LONGEST_NEST, LONGEST_SCALAR_NEST = 100, 24
"""In statements. A longer nest of an outlined kernel is cut up. One without axes shares no loop."""
MOST_VARIANTS = 8
"""Of nests that differ only in the numbers that they add. More become one, with arguments."""
LEAST_NAMED_SUM = 4
"""In summands. So long a sum is written once for all reductions of a loop that have it."""
MOST_INLINED = 200
"""Of functions such as `tanh`, each some 30 instructions. Code that has more calls them instead."""
MOST_COMPILERS = 4
"""Of processes that compile ahead. Planning, which feeds them, is about four times as fast."""
LARGEST_ON_STACK = 1024
"""In bytes for each member. LLVM can keep so small an array in registers."""
STACK_BYTES = 200_000
"""Of all such arrays together, which must fit the stack of any thread."""

# NumPy and JAX (arrays.py, xla/)

LEAST_EINSUM_WORK = 2000
"""Below this many products, planning a matrix product costs more than it saves."""
LONGEST_WRITTEN_OUT_SUM = 16
"""A sum this short is written out, so that XLA fuses it with its neighbours."""
LEAST_CAPACITY = 2**17
"""Buffers with a row for each step get at least this many entries: each new size compiles anew."""
NARROW = 128
"""XLA vectorises along the last axis only. A matrix is transposed if that axis is shorter than
this, and the other longer."""

# Linear systems (elimination.py, compiled/cholesky, band.py, sparse.py, matrices.py, subproblem.py)

MOST_THIN_ROWS = 16
"""A column of a factor with no more rows than this costs least entry by entry, without vectors."""
WIDEST_PANEL = 32
"""In columns. A panel of the usual height then stays in the nearest cache while it is applied."""
REGISTERS_OF_SIDES = 4
"""Where patterns fill the lanes, so many are solved for at once, each a sum of its own."""
ZEROS_PER_UPDATED_ENTRY = 0.25
"""A stored zero is read in every solve, so it costs about as much as four scattered updates."""
MOST_PRODUCTS_PER_ENTRY = 8000
"""Of the matrix. If factoring takes more, the hundreds of passes of iterating cost less."""
MOST_CHANGED_ROWS = 24
"""With more changed rows than this, new sparse factors cost less than correcting the old ones."""
WIDEST_HALF_BAND, BAND_ENTRIES = 70, 2**23
"""As a band, a lattice of side 30 is factored five times as fast as by SuperLU. They tie at 90."""
KEPT_FACTORISATIONS = 8
"""Enough for the phases of a step, which take turns. Each may take much memory."""
LEAST_SPARSE_UNKNOWNS, MOST_SPARSE_FILL = 150, 0.1
"""With fewer unknowns, or a larger share of entries filled, dense factors are quicker."""
