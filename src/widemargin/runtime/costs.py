"""The cost model: how long each kind of work takes, in seconds on one thread.

Solvers choose between methods by these estimates, never by the clock, so a fit is the same on every
run and with any number of threads. Only the ratios between them shape a fit. Changing one changes
which steps are taken, but never the tolerance that is certified.

The rates are those of an AMD Zen 5, with AVX-512. The benchmark suite `costs` times the main ones
on any machine. The thresholds were set by trial on the other suites; each says what it is weighed
against.
"""

# Rates

STORED_VALUE = 5e-10  # to gather one kernel value from a matrix in memory
FINISHED_VALUE = 1e-9  # to turn a stored inner product into a float64 kernel value
CALLABLE_VALUE = 1e-8  # from a user's function; a guess, as for one written in NumPy
TILE_ENTRY = 5e-11  # to store a value in a tile, beyond computing it
SMO_VARIABLE = 2.5e-10  # one SMO step, for each variable of its block
ROUND = 1e-4  # the Python in one round of the driver
THREAD_START = 1e-4  # until an idle thread begins on work that it is handed
NEAR_ROW = 1e-8  # in a product that skips values, to find those that a row needs
SPARSE_ENTRY = 3.3  # not seconds: a stored entry of a sparse row, in entries of a dense one


def kernel_value(entries: float) -> float:
    """One float32 value of a built-in kernel, on rows of so many dense entries."""
    return 1e-10 + 1e-11 * entries


def cuda_value(features: int) -> float:
    """The same on a GPU. An estimate, which has never been timed."""
    return 2e-12 + 2e-14 * features


def sorting(rows: int, features: int) -> float:
    """Finding which rows are near to which: a k-d tree, its table, and a sorted copy."""
    return 2e-3 + rows * (2e-7 + 4e-8 * features)


def block_newton(free: int) -> float:
    """A Newton step on the free variables of a block: a call, and a factorisation."""
    return 2e-5 + free**3 * SMO_VARIABLE / 4


def row_product(entries: float, sparse: bool) -> float:
    """The dot product of one row with w."""
    return 3e-9 + entries * (8e-10 if sparse else 3e-10)


def row_moments(entries: float, sparse: bool) -> float:
    """Adding one row's outer product to a Hessian."""
    return 2 * row_product(entries, sparse) + (5e-10 if sparse else 2e-11) * entries**2


def outer_product(size: int) -> float:
    """The same by a plain loop, which needs no BLAS and so few calls."""
    return 1e-8 + 2e-10 * size**2


def cholesky(size: int) -> float:
    """By LAPACK."""
    return 2e-11 * size**3


def threaded_sum(entries: int, each: float) -> float:
    """The least work that repays splitting a sum whose partial results have so many entries."""
    return 10 * THREAD_START + each * entries


VECTOR_ENTRY, MATRIX_ENTRY = 1e-8, 2e-8  # for that: to zero and add up the parts of one entry


# Thresholds for the kernel solver

LONGEST_CALL = 0.05  # of compiled code, since Ctrl-C and the time limit wait for it
WORTH_COPYING = 1e-9  # a value: twice `STORED_VALUE`, so whole squares are worth keeping
WORTH_CACHING = 1e-9  # a value: more, since cached columns are computed for rows not yet in play
CHEAP_TILE = 6 * ROUND  # one round on a tile of everything then beats several on small ones
GROWING_ROUNDS = 50 * ROUND  # what a growing block's rounds cost; a cheaper tile is computed whole
WORTH_FORECAST = 0.02  # for all of K; below it, the sample's own rounds cost more than they save
WORTH_SORTING = 5  # times its cost, in the values to come; it may turn out to spare none
SMALL_PRODUCT = 2 * ROUND  # finding what to skip in a smaller one takes longer than it saves
WORTH_SKIPPING = 0.4  # of a product's cost; the driver's blocks are more scattered than its trial's
POLISH = 3 * ROUND  # spent on digits beyond tol, in a fit so small that calls dominate
WORTH_FLOAT32 = 5e-5  # a prediction; below it, a second pass for the close rows costs more
WHOLE_MATRIX = 2e-5  # all of K; below it, that is quicker than setting up a prediction
BRIEF_CERTIFICATE = 0.01  # small beside the grace of any time limit, so it is always made

# Thresholds for the linear solvers

CHEAP_PASS = {True: 3e-4, False: 5e-5}  # by whether the loss is kinked; less than a Newton step
LEAST_PASS = 1.2e-5  # the call alone, of a pass of coordinate descent
MOMENTS_CALL = 5e-5  # the call alone, of a sum of outer products
BRIEF_NEWTON = 2e-3  # a whole solve by Newton's method that no descent would shorten
FINISHING_BLOCK = 2e-3  # the most to spend on SMO before Newton's method would have done

# Sharing a product among Dask's workers. These choose where it runs, and never change a result.

ROUND_TRIP = 1e-3  # until the first worker's answer is back, with nothing to compute
REMOTE_CALL = 6e-4  # more, for each worker that is called
REMOTE_ROW = 2e-8  # to send a row's number, with its weight or its sum
WORTH_SENDING = 0.5  # saved on all of K; below it, sending X and building its Gram cost more
