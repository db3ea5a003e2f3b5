"""Released names, which are now in `scheduling`."""

from gpuslice_operator.scheduling.requests import Offer as Offer
from gpuslice_operator.scheduling.requests import Request, Want

Need = Request
Claim = Want
