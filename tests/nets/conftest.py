import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that wait for each other at every layer crawl on a busy computer."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["float32", "bfloat16"])
def cpu(request):
    """The CPU in each precision that it can compute in."""
    from napari_emmil.nets.device import choose_device
    from tests.nets.plain import BFLOAT16, FLOAT32

    if request.param == "bfloat16" and choose_device("cpu").dtype != BFLOAT16.dtype:
        pytest.skip("this CPU has no bfloat16 instructions")
    return BFLOAT16 if request.param == "bfloat16" else FLOAT32
