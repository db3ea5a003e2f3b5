"""Released names, which are now in `scheduling`."""

from gpuslice_operator.scheduling.broker import *
