"""Between torch's tensors, which may be strided or on another device, and flat ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import UsageError


def check(tensors: Sequence[Tensor]) -> None:
    """Refuses tensors that cannot go into one operation."""
    for tensor in tensors:
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise UsageError("the dataflag backend takes no sparse, quantized or nested tensors")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise UsageError(f"the dataflag backend takes no tensors on {tensor.device}")
        if tensor is not tensors[0] and tensor.dtype != tensors[0].dtype:
            raise UsageError(f"the tensors differ in type: {tensors[0].dtype} and {tensor.dtype}")


def single(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise UsageError(f"the dataflag backend takes one tensor a rank, not {len(tensors)}")
    return tensors[0]


def expect(what: str, count: int, expected: int) -> None:
    if count != expected:
        raise UsageError(f"{what} must be {expected}, not {count}")


def is_dense(tensor: Tensor, device: torch.device) -> bool:
    """Whether its values lie on `device` as they are, one after another."""
    is_lazy = tensor.is_conj() or tensor.is_neg()
    return tensor.is_contiguous() and not is_lazy and tensor.device == device


def dense(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor if it is dense, and otherwise a copy that is."""
    return tensor if is_dense(tensor, device) else room(tensor, device).copy_(tensor)


def room(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor if it is dense, and otherwise room for its values."""
    if is_dense(tensor, device):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)


def real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def put_back(tensor: Tensor, values: Tensor) -> None:
    if values is not tensor:
        tensor.copy_(values)


def apart(data: Tensor, out: Tensor) -> Tensor:
    """`data`, or a copy if it shares memory with `out`. Both are dense."""
    start = max(data.data_ptr(), out.data_ptr())
    end = min(data.data_ptr() + data.nbytes, out.data_ptr() + out.nbytes)
    return data.clone() if start < end else data


def joined(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    """A new flat tensor with the values of all."""
    return torch.cat([dense(tensor, device).view(-1) for tensor in tensors])


def room_for_all(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    return torch.empty(sum(sizes(tensors)), dtype=tensors[0].dtype, device=device)


def spread(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    """The reverse of `joined`."""
    for tensor, values in zip(tensors, flat.split(sizes(tensors)), strict=True):
        tensor.copy_(values.view(tensor.shape))


def sizes(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def split_sizes(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements of each rank, from its `rows` of the first dimension or else an equal share."""
    total = tensor.shape[0] if tensor.dim() else 1
    if not rows and total % ranks:
        raise UsageError(f"{total} rows do not divide evenly among {ranks} ranks")
    rows = rows or [total // ranks] * ranks
    expect("the number of split sizes", len(rows), ranks)
    expect("the sum of the split sizes", sum(rows), total)
    if min(rows) < 0:
        raise UsageError(f"a split size must not be negative, as {min(rows)} is")
    return [count * (tensor.numel() // max(total, 1)) for count in rows]
