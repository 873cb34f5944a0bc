"""Runs an agent's CUDA branch on a CPU. It shows that the branch is right, and nothing about kernels or speed."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

READS = (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero, torch.ops.aten.equal)


def tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def refuse(*_, **__):
    raise RuntimeError("a value was read back to the host during capture")


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the same memory, and runs none of the Python."""

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in READS:
            refuse()
        kwargs, parameters = kwargs or {}, operation._schema.arguments
        given = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        written = [given.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
        self.overwritten += [(x, x.clone()) for x in tensors(written)]
        result = operation(*args, **kwargs)
        if operation.namespace == "aten":
            self.operations.append((operation, args, kwargs, tensors(result)))
        return result

    @contextlib.contextmanager
    def capture(self, stream):
        with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]):
            for name in ("cpu", "numpy", "tolist"):  # on a CPU these reach no operation
                patch.setattr(torch.Tensor, name, refuse)
            with self:
                yield
        for tensor, before in reversed(self.overwritten):  # capture does no work
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, results in self.operations:
            for kept, new in zip(results, tensors(operation(*args, **kwargs)), strict=True):
                if kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


def pretend_cuda(script, patch):
    """Have the script take the CPU for a GPU. Returns its graphs, and the bytes that it gathers and copies to pin."""
    seen, empty = SimpleNamespace(graphs=[], gathered=[], copied=[]), torch.empty

    def pinned(tensor, sizes):
        sizes.append(tensor.nbytes)
        tensor.pinned = True
        return tensor

    def empty_or_pinned(*size, pin_memory=False, **options):
        return pinned(empty(*size, **options), seen.gathered) if pin_memory else empty(*size, **options)

    def new_graph():
        seen.graphs.append(Graph())
        return seen.graphs[-1]

    patch(script, "is_cuda", lambda device: True)
    patch(torch, "empty", empty_or_pinned)
    patch(torch.Tensor, "pin_memory", lambda tensor: pinned(tensor.clone(), seen.copied))
    patch(torch.Tensor, "is_pinned", lambda tensor: hasattr(tensor, "pinned"))
    patch(torch.cuda, "Stream", object)
    patch(torch.cuda, "stream", contextlib.nullcontext)
    patch(torch.cuda, "synchronize", lambda: None)
    patch(torch.cuda, "CUDAGraph", new_graph)
    patch(torch.cuda, "graph", Graph.capture)
    return seen
