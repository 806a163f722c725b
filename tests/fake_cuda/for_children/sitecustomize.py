"""Python imports this as it starts, so a process that a test starts has the fake GPU too."""

from tests import fake_cuda

fake_cuda.install()
