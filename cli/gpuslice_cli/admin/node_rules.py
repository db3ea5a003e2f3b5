"""A released name, which is now in the operator's `placement`."""

from gpuslice_operator.placement.node_rules import exclusion as exclusion
