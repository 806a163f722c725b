"""For pytest's `-p`, which imports it before anything imports torch."""

from tests import fake_cuda

fake_cuda.install()
