"""`python -m gpuslice_cli.generate FOLDER` writes the files under FOLDER, at their places in the repository."""

import sys
from pathlib import Path

from gpuslice_cli.generate import api_reference, manifests

for name, text in (manifests.files() | api_reference.files()).items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
