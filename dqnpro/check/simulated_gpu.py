"""A simulated CUDA device, which has a GPU's rules and the CPU's arithmetic. It shows nothing about kernels or speed.

    with simulated_gpu():
        agent.train(agent.Args(device="cuda", cuda_graphs=True))

A tensor on the device is a CPU tensor whose storage is marked, so a run there can be compared with a run on the CPU.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
READS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount"}  # the host waits for these
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class LeftOnCpu(RuntimeError):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(f"a tensor of shape {list(tensor.shape)} is on the CPU, and is used with one on the GPU")
        self.tensor = tensor


class Generator(torch.Generator):
    """A generator that accepts either device."""

    on_gpu: bool

    def __new__(cls, device: str | torch.device = CPU) -> "Generator":
        generator = super().__new__(cls)
        generator.on_gpu = torch.device(device).type == "cuda"
        return generator


def tensors(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def marks(tensor: Tensor) -> dict[str, bool]:
    """These are kept on the storage, so that every view has them."""
    return vars(torch.func.debug_unwrap(tensor).untyped_storage())


def on_gpu(tensor: Tensor) -> bool:
    return marks(tensor).get("on_gpu", False)


def one_hot(classes: Tensor, count: int) -> Tensor:
    return (classes[..., None] == torch.arange(count)).long()


@contextmanager
def unsimulated() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class Gpu(TorchDispatchMode):
    """Runs each of torch's operations under CUDA's rules."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator
        self.graph: Graph | None = None  # the one that is being captured
        self.in_use = False  # whether the function that is being called makes its tensors on the device
        self.reads = 0  # how often the host has read from the device

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operation.overloadpacket.__name__
        inputs = tensors((args, kwargs))
        if not (any(map(on_gpu, inputs)) if inputs else self.in_use):
            return operation(*args, **kwargs)

        parameters = operation._schema.arguments
        given = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        written = tensors([given.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write])
        written += tensors([given.get("running_mean"), given.get("running_var")])  # BatchNorm does not declare these
        indices = tensors(given["indices"]) if name in INDEXING else []
        for tensor in (x for x in inputs if not on_gpu(x)):
            if name == "copy_" or any(tensor is x for x in indices):
                self.transfer(to_host=any(tensor is x for x in written))
            elif tensor.dim() or name in ("cat", "stack") or any(tensor is x for x in written):
                raise LeftOnCpu(tensor)  # any other is a scalar that is only read, which CUDA allows
        if name in READS or (name == "index" and any(x.dtype == torch.bool for x in indices)):
            self.transfer(to_host=True)

        if self.graph:
            self.graph.overwritten += [(x.data, x.clone()) for x in written]
        result = self.run(operation, args, kwargs)
        if name != "copy_":
            for tensor in tensors(result):
                marks(tensor)["on_gpu"] = True
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        if self.graph and operation.namespace == "aten" and not is_view:
            # A graph keeps the address of a tensor on the device, and the value of a scalar on the CPU.
            step = (operation, args, kwargs, tensors(result))
            self.graph.steps.append(tree_map_only(Tensor, lambda x: x.data if on_gpu(x) else x.clone(), step))
        return result

    def run(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in operation.tags or self.generator is torch.default_generator:
            return operation(*args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            result = operation(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result

    def transfer(self, to_host: bool) -> None:
        self.reads += to_host
        if self.graph:
            what = "read back to the host" if to_host else "sent from the CPU"
            raise RuntimeError(f"a value was {what} while a CUDA graph was being captured")

    def moved(self, tensor: Tensor, to_gpu: bool) -> Tensor:
        if on_gpu(tensor) == to_gpu:
            return tensor
        self.transfer(to_host=not to_gpu)
        with unsimulated():
            copy = tensor.clone()
        marks(copy)["on_gpu"] = to_gpu
        if copy.requires_grad:
            copy.register_hook(lambda gradient: self.moved(gradient, not to_gpu))
        return copy


class Placement(TorchFunctionMode):
    """Turns a call that names the device into one on the CPU, and answers what torch is asked about a tensor's."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        inputs = tensors((args, kwargs))
        in_use = any(map(on_gpu, inputs))
        match name:
            case "device" | "is_cuda" | "is_cpu" if inputs:
                return {"device": CUDA if in_use else CPU, "is_cuda": in_use, "is_cpu": not in_use}[name]
            case "device" | "_parse_to":
                return function(*args, **kwargs)
            case "cuda" | "cpu":
                return self.gpu.moved(args[0], name == "cuda")
            case "is_pinned":
                return "pinned" in marks(args[0])
            case "pin_memory":
                function, args, kwargs = Tensor.clone, args[:1], {"pin_memory": True}
            case "numpy" | "__array__" if in_use:
                raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first")
            case "tolist" if in_use:
                self.gpu.transfer(to_host=True)
            case "one_hot" if len(args) + len(kwargs) == 2:  # only the CPU's reads the classes, to check them
                function, args, kwargs = one_hot, [*args, *kwargs.values()], {}
            case "__deepcopy__":
                with unsimulated():
                    copy = function(*args, **kwargs)
                marks(copy).update(marks(args[0]))
                return copy

        device = kwargs.get("device")
        if name in ("to", "type_as", "new_tensor") and device is None:
            named = [x for x in args[1:] if isinstance(x, str | torch.device)]
            device = named[0] if named else CUDA if on_gpu(inputs[-1]) else CPU
            args = [CPU if isinstance(x, str | torch.device) else x for x in args]
        elif device is not None or function in _device._device_constructors():
            device = device or _device.CURRENT_DEVICE  # which `with torch.device(...)` sets
            kwargs["device"] = CPU
        if device is not None:
            in_use = torch.device(device).type == "cuda"
        if kwargs.get("generator") and getattr(kwargs["generator"], "on_gpu", False) != in_use:
            raise RuntimeError("a generator draws only for tensors on its own device")

        is_pinned = kwargs.pop("pin_memory", False)
        before, self.gpu.in_use = self.gpu.in_use, in_use
        try:
            result = function(*args, **kwargs)
        finally:
            self.gpu.in_use = before
        if is_pinned:
            marks(result)["pinned"] = True
        return result if device is None else self.gpu.moved(result, in_use)


class Graph:
    """Like a CUDA graph, it repeats the device's operations on the same memory, and runs none of the Python."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.steps: list[tuple[Any, ...]] = []  # each is an operation, its arguments and its results
        self.overwritten: list[tuple[Tensor, Tensor]] = []  # each with its value before

    @contextmanager
    def capture(self, stream: object = None) -> Iterator[None]:
        state = self.gpu.generator.get_state()
        with mock.patch.object(self.gpu, "graph", self):
            yield
        self.gpu.generator.set_state(state)  # a real capture only records, so undo the work
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    @torch.enable_grad()  # or an LSTM's kernel would not fill the memory that its backward pass reads
    def replay(self) -> None:
        with unsimulated():
            for operation, args, kwargs, results in self.steps:
                for kept, new in zip(results, tensors(self.gpu.run(operation, args, kwargs)), strict=False):
                    kept.copy_(new)


@contextmanager
def simulated_gpu(own_generator: bool = True) -> Iterator[Gpu]:
    """Within this, torch has one CUDA device. Without a generator of its own, that draws what the CPU would have."""
    gpu = Gpu(torch.Generator() if own_generator else torch.default_generator)
    group, load = torch._C._group_tensors_by_device_and_dtype, torch.load

    def group_by_device(*arguments: Any) -> dict[Any, Any]:
        return {(tensors(found)[0].device, dtype): found for (_, dtype), found in group(*arguments).items()}

    def load_to_device(file: Any, map_location: Any = None, **options: Any) -> Any:
        return tree_map_only(Tensor, lambda x: x.to(map_location or CPU), load(file, CPU, **options))

    def require_capturable(optimizer: torch.optim.Optimizer) -> None:
        if gpu.graph and not all(options["capturable"] for options in optimizer.param_groups):
            raise RuntimeError(f"a CUDA graph cannot capture the step of {type(optimizer).__name__} unless capturable")

    replacements = {
        "cuda.is_available": lambda: True,
        "cuda.is_initialized": lambda: True,
        "cuda.is_bf16_supported": lambda: True,
        "cuda.is_current_stream_capturing": lambda: gpu.graph is not None,
        "cuda.device_count": lambda: 1,
        "cuda.current_device": lambda: 0,
        "cuda.set_device": lambda device: None,
        "cuda.get_device_name": lambda device=None: "Simulated GPU",
        "cuda.synchronize": lambda device=None: None,
        "cuda.Stream": object,
        "cuda.stream": nullcontext,
        "cuda.CUDAGraph": lambda: Graph(gpu),
        "cuda.graph": Graph.capture,
        "cuda.manual_seed_all": gpu.generator.manual_seed,
        "cuda.get_rng_state": lambda device=None: gpu.generator.get_state(),
        "cuda.set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
        "backends.cudnn.is_acceptable": lambda tensor: False,
        "backends.cudnn.version": lambda: None,  # a CUDA build would ask the real device for its capability
        "Generator": Generator,
        "load": load_to_device,
        "_C._group_tensors_by_device_and_dtype": group_by_device,
        "optim.optimizer._get_foreach_kernels_supported_devices": list,  # none, since they round differently
        "optim.Optimizer._accelerator_graph_capture_health_check": require_capturable,
    }
    with ExitStack() as stack, Placement(gpu), gpu:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(f"torch.{name}", replacement))
        yield gpu
