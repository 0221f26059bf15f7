"""Tensor operations over ragged rows, shared by all models."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.features.batch import Batch
from medarbor.features.ragged import Ints, Ragged, offsets_of


def like(array: NDArray[Any], other: Tensor) -> Tensor:
    """An array as a tensor on `other`'s device, and in its precision if it holds floats."""
    dtype = other.dtype if array.dtype.kind == "f" else None
    return torch.as_tensor(array if array.flags.carray else array.copy(), dtype=dtype, device=other.device)


def multi_hot(rows: Ragged, width: int, other: Tensor) -> Tensor:
    table = other.new_zeros(len(rows), width)
    table[like(rows.rows, other), like(rows.values, other)] = 1
    return table


def gather(table: Tensor, rows: Ints) -> Tensor:
    """`table[rows]`, with a gradient that is the same from run to run on several threads."""
    return table.index_select(0, like(rows, table))


def sorted_order(keys: Ints) -> tuple[Ints, Ints]:
    """The keys, none negative, in ascending order, and where each came from. Equal ones keep their order.

    One sort of plain numbers is several times quicker than a stable `argsort`.
    """
    bits = len(keys).bit_length()
    packed = np.sort(keys << bits | np.arange(len(keys)))
    return packed >> bits, packed & (1 << bits) - 1


def _tiled_bag(table: Tensor, rows: Ragged, weights: Tensor | None) -> Tensor:
    """`table` is members by rows by features, and `weights` members by values."""
    members, size, width = table.shape
    values, offsets = like(rows.values, table), like(rows.offsets[:-1], table)
    if members > 1:
        each = torch.arange(members, device=table.device)[:, None]
        values, offsets = (values + each * size).flatten(), (offsets + each * len(values)).flatten()
    weights = None if weights is None else weights.detach().flatten()
    # On tensors that need no gradient, PyTorch skips the bookkeeping for its own.
    flat = table.detach().contiguous().flatten(0, 1)
    sums = F.embedding_bag(values, flat, offsets, mode="sum", per_sample_weights=weights)
    return sums.view(members, len(rows), width)


class _Bags(torch.autograd.Function):
    """The gradient of a sum of rows is a sum of rows too. That is quicker than PyTorch's own."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Ragged, weights: Tensor | None) -> Tensor:
        ctx.rows, ctx.size = rows, table.shape[1]
        ctx.save_for_backward(table if ctx.needs_input_grad[2] else None, weights)
        return _tiled_bag(table, rows, weights).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        (table, weights), owners, values = ctx.saved_tensors, ctx.rows.rows, ctx.rows.values
        order = sorted_order(values)[1]
        users = Ragged(owners[order], offsets_of(np.bincount(values, minlength=ctx.size)))
        theirs = None if weights is None else weights.index_select(1, like(order, weights))
        of_weights = None
        if table is not None:
            pairs = table.index_select(1, like(values, table))
            of_weights = pairs.mul_(gradient.index_select(1, like(owners, table))).sum(2)
        return _tiled_bag(gradient, users, theirs), None, of_weights


def stacked_bags(tables: Tensor, rows: Ragged, weights: Tensor | None = None) -> Tensor:
    """`bag` for each of a stack of tables, each with its own row of `weights`."""
    if not torch.is_grad_enabled():
        return _tiled_bag(tables, rows, weights)
    sums: Tensor = _Bags.apply(tables, rows, weights)  # type: ignore[no-untyped-call]
    return sums


def bag(table: Tensor, rows: Ragged, weights: Tensor | None = None) -> Tensor:
    """For each row, the (weighted) sum of the table's vectors that it lists."""
    return stacked_bags(table[None], rows, None if weights is None else weights[None]).squeeze(0)


def mean_bag(table: Tensor, rows: Ragged) -> Tensor:
    """For each row, the mean of the table's vectors that it lists."""
    return bag(table, rows, like(1 / rows.lengths[rows.rows], table))


def compact(rows: Ragged) -> tuple[Ints, Ragged]:
    """The distinct values, and the rows renumbered to point into them."""
    if rows.values.min(initial=0) < 0 or rows.values.max(initial=0) > 32 * len(rows.values):
        distinct, inverse = np.unique(rows.values, return_inverse=True)
        return distinct, Ragged(inverse, rows.offsets)
    used = np.bincount(rows.values) > 0  # quicker than a sort, where the values lie close together
    return np.flatnonzero(used), Ragged((used.cumsum() - 1)[rows.values], rows.offsets)


def near_products(vectors: Tensor, later: Ints, earlier: Ints) -> Tensor:
    """`(vectors[later] * vectors[earlier]).sum(2)`, for pairs of rows that lie close together.

    Blocks of rows are multiplied with themselves and the block before, so no vector is copied for a pair.
    """
    size = int((later - earlier).max(initial=1))
    padded = F.pad(vectors.transpose(0, 1), (0, 0, size, -len(vectors) % size))
    blocks = padded.reshape(-1, size, vectors.shape[2])
    own = blocks[1:]
    products = F.pad(torch.cat([own @ blocks[:-1].mT, own @ own.mT], 2), (0, 0, 0, 0, 1, 0))
    places = (later + size) * 2 * size + earlier - (later // size - 1) * size
    return products.view(len(padded), -1).index_select(1, like(places, vectors)).T


def segment_logsumexp(scores: Tensor, rows: Ragged) -> Tensor:
    """The log of the summed exponentials of each row's scores; hugely negative for an empty row."""
    owners = like(rows.rows, scores)
    shape = (len(rows), *scores.shape[1:])
    spread = owners.view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
    peak = scores.new_full(shape, -1e30).scatter_reduce(0, spread, scores.detach(), "amax")
    total = scores.new_zeros(shape).index_add(0, owners, (scores - peak.index_select(0, owners)).exp())
    return peak + total.clamp(min=1e-30).log()


def segment_softmax(scores: Tensor, rows: Ragged) -> Tensor:
    """A softmax within each row. `scores` has one entry (or one for each head) for each of the values."""
    return (scores - gather(segment_logsumexp(scores, rows), rows.rows)).exp()


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    """Dropout. On a CPU it takes four masks from each random word, which is several times quicker."""
    if not training or not share or x.device.type != "cpu":
        return F.dropout(x, share, training)
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    cut = int(share * 2**16) - 2**15
    return x * draws.to(x.dtype).sub_(cut - 1).clamp_(0, 1).mul_(1 / (1 - share))


def running_sum(x: Tensor, batch: Batch) -> Tensor:
    """For each step, the sum of `x` over the patient's steps up to it."""
    totals = F.pad(x.double().cumsum(0), (0, 0, 1, 0))
    return (totals[1:] - gather(totals, batch.visits.offsets[batch.visits.owners])).to(x.dtype)


class GRU(nn.Module):
    """A gated recurrent unit over sequences of uneven length that lie end to end, with no padding."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, hidden)

    def forward(self, x: Tensor, offsets: Ints) -> Tensor:
        """The state after each row of `x`. Sequence `i` is the rows `offsets[i]:offsets[i + 1]`."""
        return self.recur(self.project(x), offsets)

    def project(self, x: Tensor) -> Tensor:
        """The inputs' part of the gates, which a caller can take once for rows that it then repeats."""
        return F.linear(x, self.cell.weight_ih, self.cell.bias_ih)

    def recur(self, projected: Tensor, offsets: Ints) -> Tensor:
        lengths = np.diff(offsets)
        turns = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        order = np.lexsort((-np.repeat(lengths, lengths), turns))
        states: list[Tensor] = []
        for gates in gather(projected, order).split(np.bincount(turns).tolist()):
            reset, update, new = gates.chunk(3, 1)
            if states:
                state = states[-1][: len(gates)]
                carried = F.linear(state, self.cell.weight_hh, self.cell.bias_hh)
            else:
                state, carried = torch.zeros_like(new), self.cell.bias_hh
            carried_reset, carried_update, carried_new = carried.chunk(3, -1)
            candidate = torch.tanh(new + torch.sigmoid(reset + carried_reset) * carried_new)
            states.append(candidate + torch.sigmoid(update + carried_update) * (state - candidate))
        return gather(torch.cat(states), np.argsort(order))
