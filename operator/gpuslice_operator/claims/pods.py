"""Released names, which are now in `scheduling`."""

from gpuslice_operator.scheduling.pods import *
from gpuslice_operator.scheduling.pods import want

claim = want
