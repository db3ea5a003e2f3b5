"""Released names, which are now in `scheduling`."""

from gpuslice_operator.scheduling.reservations import *
from gpuslice_operator.scheduling.reservations import want

claim = want
