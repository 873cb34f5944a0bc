"""Runs an agent's CUDA branch on a CPU. It shows that the branch is right, and nothing about kernels or speed."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves

READS = (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero, torch.ops.aten.equal)


def tensors(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("a value was read back to the host while a CUDA graph was being captured")


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the same memory, and runs none of the Python."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[Any, ...]] = []  # each with its arguments and its results
        self.overwritten: list[tuple[Tensor, Tensor]] = []  # each with its value before

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.overloadpacket in READS:
            refuse()
        kwargs, parameters = kwargs or {}, operation._schema.arguments
        given = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        written = [given.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
        written += [given.get("running_mean"), given.get("running_var")]  # BatchNorm's schema does not declare these
        self.overwritten += [(x, x.clone()) for x in tensors(written)]
        result = operation(*args, **kwargs)
        if operation.namespace == "aten":
            self.operations.append((operation, args, kwargs, tensors(result)))
        return result

    @contextlib.contextmanager
    def capture(self, stream: object) -> Iterator[None]:
        # On a CPU these three dispatch no operation, so __torch_dispatch__ would not see them.
        no_reads = mock.patch.multiple(Tensor, cpu=refuse, numpy=refuse, tolist=refuse)
        with no_reads, torch.random.fork_rng(devices=[]), self:
            yield
        for tensor, before in reversed(self.overwritten):  # a real capture only records, so undo the work
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self) -> None:
        for operation, args, kwargs, results in self.operations:
            for kept, new in zip(results, tensors(operation(*args, **kwargs)), strict=True):
                if kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


def is_capturing() -> bool:
    return isinstance(_get_current_dispatch_mode(), Graph)


def pinned(tensor: Tensor) -> Tensor:
    vars(tensor)["pinned"] = True
    return tensor


def pretend_cuda(script: ModuleType, patch: Callable[[Any, str, Any], None] = setattr) -> None:
    """Have the script take the CPU for a GPU. This changes torch for the whole process."""
    empty = torch.empty

    def empty_or_pinned(*size: Any, pin_memory: bool = False, **options: Any) -> Tensor:
        tensor = empty(*size, **options)
        return pinned(tensor) if pin_memory else tensor

    patch(script, "is_cuda", lambda device: True)
    patch(torch, "empty", empty_or_pinned)
    patch(Tensor, "pin_memory", lambda tensor: pinned(tensor.clone()))
    patch(Tensor, "is_pinned", lambda tensor: hasattr(tensor, "pinned"))
    patch(torch.cuda, "Stream", object)
    patch(torch.cuda, "stream", contextlib.nullcontext)
    patch(torch.cuda, "synchronize", lambda: None)
    patch(torch.cuda, "CUDAGraph", Graph)
    patch(torch.cuda, "graph", Graph.capture)
    for name, module in list(sys.modules.items()):  # an optimiser that is not fused refuses capturable=True on a CPU
        if name.startswith("torch.optim.") and hasattr(module, "_get_capturable_supported_devices"):
            patch(module, "_get_capturable_supported_devices", lambda supports_xla=True: ["cpu"])
