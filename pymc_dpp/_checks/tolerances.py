"""Every threshold at which two numbers count as equal, one as zero, or a search as converged.

Import them by name: compiled functions freeze their values, and the disk cache looks for them
among a module's globals.
"""

import numpy as np

from pymc_dpp._compiled.arrays import EPS

# Rounding in what users give

SINGLE_EPS = float(np.finfo(np.float32).eps)
"""The relative rounding of float32."""
NEGLIGIBLE = 1e-10
"""Beside the largest eigenvalue, what double precision leaves of a zero one."""
UNSEEN = 16 * SINGLE_EPS
"""The same for errors that leave no mark: float32 in a product, or distances far from 0."""
MOST_EXCUSED = 0.02
"""The same for any rounding at all. Beyond it, too little of the law is left."""
FEW_ROUNDINGS = 16 * EPS
"""The relative error of a short calculation, such as parsing a decimal."""
NEGLIGIBLE_ASYMMETRY = 1e-9
"""It enters minors only squared, which is below their rounding."""
VALIDITY_SLACK = 1e-12
"""By how much a balanced kernel may miss symmetry, or a minor fall below 0."""
ORTHONORMAL_SLACK = 100 * SINGLE_EPS
"""Columns this near to orthonormal may have been so before float32."""
CONTRACTION_SLACK = 1e-6
"""‖2K - I‖ may exceed 1 by this, and K still count as a contraction."""
CONSTANT_COLUMN = 4 * EPS
"""A spread this small beside the mean is what centring leaves of a constant."""

# Rank

RANK_NOISE = 256 * EPS
"""Beside the largest eigenvalue or singular value, the error of a decomposition."""
SAME_ITEM = 8 * EPS
"""A squared distance, or a cosine's gap to 1, that cannot tell two unit rows apart."""
SPAN_NOISE = 64 * EPS
"""What rounding leaves of a row, or a matrix, outside a span that holds it."""
UNIT_LENGTH = 128 * EPS
"""A squared length this near to 1 leaves no room for a nugget."""
ZERO_ROW = EPS**1.5
"""A squared length between an error squared and any true value."""
LOST_LENGTH = 1e-24
"""A unit row's squared length outside the kept axes, below which it is rounding."""
SINGULAR = 1e-12
"""A pivot or singular value this small, on a scale of 1, counts as 0."""
UNIT_NOISE = 1e-13
"""The error of a computed probability, logarithm or entry of an orthonormal matrix."""
ELIMINATION_NOISE = 6e-14
"""What elimination leaves of a zero in a balanced kernel that is not symmetric."""
GREEDY_NOISE = 1e-14
"""A squared distance from the greedy picks that is only their updates' rounding."""
CLEARLY_INDEPENDENT = 1e-7
"""A least eigenvalue of a unit-diagonal block that no rounding could explain."""
RESOLVED_LOADING = 1e-7
"""A smaller share of the largest singular value is lost once it is squared."""
UNUSED_LOADING = 1e-3
"""A direction with a smaller singular value is in under a millionth of the draws."""
GAP_MARGIN, ALWAYS_CLEAR = 64.0, 1e-2
"""A rank is exact if its last pivot is so many times the root of the noise, or this large."""
RIDGE = 1e-10
"""Added to a unit diagonal, so that dependent items can be factorised."""
TINY = 1e-300
"""Stands in for 0 under a root or a logarithm."""
NEAR_UNDERFLOW = 1e-200
"""A running product moves into its logarithm here, before a factor can zero it."""

# Where a fast way keeps enough digits

SIX_DIGITS = 1e-10
"""An eigenvalue above this share of the largest keeps six digits in a plain `eigh`."""
WELL_CONDITIONED = 1e-9
"""Above this reciprocal condition number, LAPACK's Cholesky decides a minor."""
SAFE_PIVOT = 1e-2
"""Above this diagonal of a Cholesky factor, the Gram matrix serves as well as the rows."""
SAFE_GRAM = 1e-5
"""Above this ratio of eigenvalues, a Gram matrix gives orthonormal eigenvectors."""
UNGRADED = 1e-4
"""Columns within this ratio of each other need no more than the usual SVD."""

# Probabilities

SURE = 1e-11
"""After conditioning, an eigenvalue of K this near to 1 is 1."""
NEARLY_SURE = 1e-4
"""With an eigenvalue of K this near to 1, K (I - K)⁻¹ has too few digits."""
NEARLY_SURE_ITEM = 1e-5
"""The same for one item's own chance, where rounding could push K above I."""
FOURIER_NOISE = 1e-15
"""The error of a size's probability that comes from a Fourier transform."""
NEGLIGIBLE_SHARE = 1e-17
"""A term this small cannot change a sum of 1."""
LEAST_SIZE_CHANCE = 1e-7
"""A rarer size has too few digits above `FOURIER_NOISE` to condition on."""
SIZE_SLACK = 0.25
"""A mean size this near to k makes k likely. So far below k, it exists even if k is the rank."""
LOG_SCALE_ERROR = 1e-13
"""The search for a scale has converged."""

# Nyström approximations

RESOLVED_RESIDUAL = 1e-9
"""A smaller pivot would leave too few digits in the coordinates of other items."""
NEGLIGIBLE_SIZE = 1e-3
"""A part of the mean size that is not worth another pass over the items."""
NEGATIVE_RESIDUAL = 1e-5
"""A residual further below 0 shows a kernel that is not positive semi-definite."""
LEVERAGE_MARGIN = 1e-6
"""Raises a bound on a leverage score above its rounding."""
ACCEPTANCE_SLACK = 1e-4
"""A log-chance of acceptance further above 0 is not due to rounding."""

# Chains on subsets, and variable selection

TABLEAU_NOISE = 1e-12
"""A difference this small beside its terms, or an entry beside its row, is an exact 0."""
LEAST_PIVOT = 1e-10
"""A smaller pivot would fill a tableau with rounding errors."""
DEPENDENT_COLUMN = 1e-12
"""With a smaller share of a column's variance unexplained, R² has too few digits."""
SKETCH_NOISE = 1e-7
"""Eigenvalues below this share of the largest are errors of finite differences."""
UNSEEN_CURVATURE = 1e-6
"""The likelihood does not see a direction to whose curvature it adds a smaller share."""
NARROWEST_SLICE = 1e-12
"""A slice's bracket this narrow has shrunk to the present point."""

# Laws on points
UNTIE, UNTIE_NEAR_ZERO, INSIDE_BOUND = 4, 45_000, 2
"""Units in the last place by which points are parted, so that a transform keeps them apart."""
CANCELLED_SINE = 1e-3
"""A sine this small, found as a difference of products, has lost digits."""
LEAST_EIGENVALUE = 1e-290
"""Eigenvalues of a Jacobi matrix below this share of the largest are not told apart."""
AGREEING_STEPS = 0.01
"""A root-finder's step is trusted if Newton's lies within this share of it."""
CUBIC_STEP = 4e-6
"""As a share of the gap to the next root. The error after such a step, its cube, is rounding."""
ROOT_STEP, ROOT_BRACKET = 2 * EPS, 4 * EPS
"""A step, or a bracket, that is this share of an eigenvalue can improve it no further."""
TIED_NODES = 2 * EPS
"""The least relative gap between the nodes of a measure from which a Jacobi matrix is built."""
QUANTILE_STEP, QUANTILE_BRACKET = 1e-12, 1e-13
"""Where the search for a quantile of a squared Hermite function ends."""
AGREEING_GRIDS = 1e-7
"""Per point: two grids agree on the log of a normaliser."""
FLAT_CURVATURE = 1e-13
"""A potential's curvature below this share of its terms' sizes has no sign."""
MOST_POTENTIAL_ROUNDING = 1e-3
"""A potential with more rounding error than this at its wells is refused."""
MODE_GRADIENT = 0.01
"""In standard deviations: near enough to a mode, since an error only costs acceptance."""
RESIDUAL_CORRELATION = 1e-4
"""Forward draws from a chain count as independent below this correlation."""
CONSTANT_IN_SPAN = 1e-12
"""The function 1 lies in a span if no more than this share of its squared norm is outside."""
ZERO_COEFFICIENT = 1e-9
"""A coefficient of the function 1, on an orthonormal function, that counts as 0."""
UNCOVERED_MASS = 1e-9
"""An intensity that is 0 on less of the base law than this has no gaps."""
BOUND_SLACK = 1e-6
"""A user's rejection bound may be tight, and rounding must not break it."""

# Limit laws
EULER_LAGRANGE = 1e-9
"""An equilibrium measure may miss its inequalities by this much."""
EDGE_STEP, EDGE_RESIDUAL = 1e-14, 1e-7
"""Where the search for its edges ends, and how well they must then meet their equations."""
CLOSED_GAP = 1e-6
"""Two of its intervals this near, on a support of radius 1, are one."""
FLAT_EDGE = 1e-4
"""A density whose square-root term at the edge is below this vanishes to a higher order."""
TRACY_WIDOM_STEP = 1e-6
"""Newton's last step towards a quantile. The error is its square."""

# Estimators and tables
SUM_ROUNDING = 16 * EPS
"""The error of a sum or a spread, as a share of the terms' sizes."""
EXACT_FIT = 1e-12
"""A deviation of an integrand below this share of its size is only rounding."""
FLAT_INTEGRAND = 100 * EXACT_FIT
"""Wider, so that a peak's faint tail cannot pass for a function in the span."""
SAME_ROWS = 1e-100
"""Standardised rows that spread over less than this are copies of one."""
SURE_INDICATOR = 1e-12
"""An indicator with a smaller variance never moves."""
CONSTANT_SERIES = 1e-9
"""Draws that spread over less than this share of their size are constant."""
SHOWN_RANK = 256 * EPS
"""A plot leaves out eigenvalues below this share of the largest."""
SHOWN_ASYMMETRY = 1e-13
"""A plot takes a kernel for Hermitian within this share of its largest entry."""
