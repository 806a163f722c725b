"""For pytest's `-p`, which imports it before anything imports torch."""

import os
from pathlib import Path

from tests import fake_cuda

HERE = Path(__file__).parent
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [HERE / "for_children", HERE.parent.parent]))
fake_cuda.install()
