# The Lagrange machine as a physical motion from rest, with no boundary-value problem to solve.
# The forced phase reverses the final velocity and retraces the free motion under the teacher.
from: lagrange.yaml
path: {ends: initial}
dynamics: {integrator: verlet}
learning: {rule: echo}
