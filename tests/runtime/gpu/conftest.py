import gc

import pytest
from support import gpus, mock_cuda


@pytest.fixture
def cuda():
    """On the mock, no call of the driver may be refused, not even one whose result is ignored."""
    gpus.ready("cuda")
    misuses = None if mock_cuda.use_card() else mock_cuda.variable("misuses")
    before = misuses.value if misuses is not None else 0
    yield
    gc.collect()
    assert misuses is None or misuses.value == before
