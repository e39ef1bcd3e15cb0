import pytest

from .ptx.emulator import Emulator
from .scenario import as_on_a_gpu


@pytest.fixture
def emulated():
    """CPU tensors go to the emulator, on which no kernel may fail its trial."""
    with as_on_a_gpu(Emulator()) as device:
        yield device
    assert all(device.tried.values())
