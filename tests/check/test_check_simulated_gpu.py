"""The simulated device has CUDA's rules, and the CPU's values."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dqnpro.check.simulated_gpu import LeftOnCpu, simulated_gpu


@pytest.fixture
def gpu():
    with simulated_gpu() as gpu:
        yield gpu


def value_of(code):
    """In the code, x is on the device and y on the CPU."""
    return eval(code, globals() | {"x": torch.ones(2, device="cuda"), "y": torch.ones(2), "np": np, "F": F})


def captured(function):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        return graph, function()


ON_GPU = [
    *("y.to('cuda')", "y.to('cuda:0', torch.int64)", "y.to(device=x.device)", "y.cuda()", "y.to(x)", "y.type_as(x)"),
    *("x[:1]", "x.double()", "x.to(torch.uint8)", "x * y[0]", "x[y.long()]", "x.copy_(y)", "copy.deepcopy(x)"),
    *("x.new_tensor([1])", "x.new_zeros(3)", "torch.rand_like(x)", "torch.as_tensor(x)", "F.one_hot(x.long())"),
    *("torch.as_tensor(np.ones(2), device='cuda')", "torch.zeros_like(y, device='cuda')", "torch.vmap(torch.sin)(x)"),
    *("nn.Linear(1, 1).to('cuda').weight", "torch.rand(1, device='cuda', generator=torch.Generator('cuda'))"),
]
ON_CPU = ["x.cpu()", "x.to('cpu')", "x.to(y)", "y.copy_(x)", "torch.ones_like(x, device='cpu')", "torch.ones(x.shape)"]


@pytest.mark.parametrize("code", ON_GPU + ON_CPU)
def test_where_a_result_is(gpu, code):
    result = value_of(code)
    assert (str(result.device), result.is_cuda) == (("cuda:0", True) if code in ON_GPU else ("cpu", False))


def test_a_default_device_and_a_loaded_file(gpu):
    with torch.device("cuda"):
        layer, count, shared = nn.Linear(1, 1), torch.tensor(0), torch.from_numpy(np.ones(1))
    assert layer.weight.is_cuda and count.is_cuda and not shared.is_cuda
    torch.save(layer.state_dict(), "layer.pt")
    assert [torch.load("layer.pt", map_location=x)["bias"].device.type for x in ("cpu", "cuda")] == ["cpu", "cuda"]


@pytest.mark.parametrize(
    "code", ["x + y", "y[0].add_(x[0])", "torch.stack([x[0], y[0]])", "y[x.long()]", "nn.Linear(2, 1)(x)"]
)
def test_two_devices_do_not_mix(gpu, code):
    with pytest.raises(LeftOnCpu) as error:
        value_of(code)
    assert not error.value.tensor.is_cuda


@pytest.mark.parametrize("code", ["x.numpy()", "np.asarray(x)", "x.normal_(generator=torch.Generator())"])
def test_numpy_and_a_cpu_generator_are_refused(gpu, code):
    with pytest.raises((TypeError, RuntimeError), match=r"numpy|own device"):
        value_of(code)


@pytest.mark.parametrize("code", ["x[0].item()", "x.tolist()", "x.cpu()", "bool(x[0])", "x[x > 0]", "y.copy_(x)"])
def test_a_read_is_counted_and_cannot_be_captured(gpu, code):
    value_of(code)
    assert gpu.reads == 1
    with pytest.raises(RuntimeError, match="read back to the host"):
        captured(lambda: value_of(code))


@pytest.mark.parametrize("code", ["y.to('cuda')", "torch.tensor([1], device='cuda')", "x[torch.arange(2)]"])
def test_a_copy_from_the_cpu_cannot_be_captured(gpu, code):
    with pytest.raises(RuntimeError, match="sent from the CPU"):
        captured(lambda: value_of(code))


def test_a_graph_repeats_only_the_work_of_the_device(gpu):
    total, count = torch.zeros((), device="cuda"), torch.tensor(0.0)
    graph, double = captured(lambda: 2 * total.add_(count.add_(1)).view(1).unsqueeze_(0))
    assert (total, count) == (0, 1)
    count += 10
    graph.replay()
    graph.replay()
    assert (total, count, double.tolist()) == (2, 11, [[4]])


def test_the_device_has_its_own_generator_which_a_replay_draws_from(gpu):
    torch.manual_seed(0)
    eager, on_cpu = [torch.rand(1, device="cuda").item() for _ in range(2)], torch.rand(1)
    torch.manual_seed(0)
    assert torch.rand(1) == on_cpu
    graph, drawn = captured(lambda: torch.rand(1, device="cuda"))
    assert [graph.replay() or drawn.item() for _ in range(2)] == eager


def test_a_gradient_returns_to_its_own_device(gpu):
    weight = torch.ones(2, requires_grad=True)
    (3 * weight.cuda()).sum().backward()
    assert not weight.grad.is_cuda and weight.grad.tolist() == [3, 3]


def test_an_optimiser_must_be_capturable(gpu):
    with pytest.raises(RuntimeError, match="Adam unless capturable"):
        captured(torch.optim.Adam([torch.ones(1, device="cuda")], fused=True).step)


def trained(device, optimizer, graph=False, **options):
    torch.manual_seed(0)
    layers = [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.LayerNorm(4), nn.TransformerEncoderLayer(4, 2, 4)]
    network = nn.Sequential(*layers, nn.LSTM(4, 4)).to(device)
    optimizer = optimizer(network.parameters(), **options)

    def update():
        values, _ = network(torch.randn(3, 4, device=device))
        optimizer.zero_grad()
        (F.gumbel_softmax(values) * F.one_hot(values.argmax(1), 4)).amax(1).mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.01)
        optimizer.step()

    update()
    step = captured(update)[0].replay if graph else update
    step()
    step()
    return [x.tolist() for x in network.state_dict().values()]


@pytest.mark.parametrize("optimizer", [torch.optim.RMSprop, torch.optim.SGD, torch.optim.RAdam])
def test_common_layers_and_optimisers_give_the_cpus_weights_eagerly_and_as_a_graph(optimizer):
    on_cpu, options = trained("cpu", optimizer), {} if optimizer is torch.optim.SGD else {"capturable": True}
    with simulated_gpu(own_generator=False):
        assert trained("cuda", optimizer) == on_cpu
        assert trained("cuda", optimizer, graph=True, **options) == trained("cuda", optimizer, **options)


def test_torch_is_left_as_it_was():
    before = dict(vars(torch.cuda)), torch.load, torch.Generator
    with pytest.raises(ZeroDivisionError), simulated_gpu():
        captured(lambda: 1 / 0)
    assert (vars(torch.cuda), torch.load, torch.Generator) == before
    assert not torch.overrides.has_torch_function([torch.ones(1)])
    assert copy.deepcopy(torch.ones(1)).numpy() == 1
