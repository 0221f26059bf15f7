"""Start a network from another's weights, whatever codes, labels and task the other had."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from medarbor.features.ragged import Ints, Ragged
from medarbor.features.record import UNIT
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import Model
from medarbor.models.encoders.code_tables import CodeTable
from medarbor.models.ops import mean_bag
from medarbor.models.papers.gbert import OntologyTable
from medarbor.terminology import labs, translate
from medarbor.terminology.codes import BUILT_IN

_SOLVER_STEPS = 30


def inherit(network: Model, source: Model) -> int:
    """Overwrite what the source has learnt too, and return how many tensors that is.

    Between models of one class, that is every parameter. Otherwise it is the vectors of the input codes.
    """
    tables, theirs = _tables(network), _tables(source)
    taken = 0
    for name, table in tables.items():
        if type(network) is type(source):
            fits = name in theirs and theirs[name].basic.shape[1] == table.basic.shape[1]
            donors = [theirs[name]] if fits else []
        else:
            inputs = [each for each in theirs.values() if each.vocabulary is not source.schema.labels]
            donors = inputs if table.vocabulary is not network.schema.labels else []
        taken += sum(_inherit_vectors(table, donor) for donor in donors)
    if type(network) is not type(source):
        return taken
    own = {id(table.basic) for table in tables.values()}
    given = dict(source.named_parameters())
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if id(parameter) not in own and name in given:
                tensor, rates = given[name].to(parameter), network.base_rates()
                # A bias that starts at the labels' rates keeps the local ones, and takes what was learnt.
                if torch.equal(parameter, rates) and tensor.shape == source.base_rates().shape:
                    learnt = tensor - source.base_rates().to(parameter)
                    taken += _inherit_tensor(parameter.zero_(), learnt, network, source)
                    parameter.add_(rates)
                else:
                    taken += _inherit_tensor(parameter, tensor, network, source)
    return taken


def _tables(model: Model) -> dict[str, CodeTable]:
    return {name: module for name, module in model.named_modules() if isinstance(module, CodeTable)}


def counterparts(ours: Vocabulary, theirs: Vocabulary, among: int) -> Ragged:
    """For each of our nodes, those of their first `among` that stand for it: itself, else its translations to
    the other ICD version, else the nearest ancestor that has either. Empty where there is none."""

    def find(node: str, *, group: bool) -> list[int]:
        first, second = (theirs.group_index, theirs.index) if group else (theirs.index, theirs.group_index)
        found = (first.get(node), second.get(node))
        return [number for number in found if number is not None and number < among][:1]

    def translated(node: str) -> Iterator[int]:
        for other in translate(node, "icd9" if node.startswith("ICD10") else "icd10"):
            yield from find(other, group=False)

    mixed = _has_other_version(ours, theirs)
    tests = _by_test(theirs, among) if any(map(labs.test_of_node, ours.index)) else {}
    found: list[list[int]] = [[]] * len(ours)
    root = len(theirs) - 1
    for number in reversed(range(len(ours) - 1)):  # parents come after their children
        node, is_code = ours.nodes[number], number < ours.size
        own = find(node, group=not is_code) or (
            list(translated(node)) if mixed and is_code and node.startswith("ICD") else []
        )
        own = own or tests.get(node, [])
        found[number] = own or next((found[parent] for parent in ours.parents[number] if found[parent]), [])
    return Ragged.from_lists([*found[:-1], [root] if root < among else []])


def _by_test(vocabulary: Vocabulary, among: int) -> dict[str, list[int]]:
    """The variables that are a known test under a source's own code, as all were before release 0.3."""
    found = defaultdict(list)
    for node, number in vocabulary.index.items():
        system, _, code = node.partition(UNIT)[0].partition(":")
        if number < among and system not in BUILT_IN and "=" not in code:
            test = labs.test_of_code(system, code) or labs.find_test(code)
            found[test.node if test else ""].append(number)
    return found


def _has_other_version(ours: Vocabulary, theirs: Vocabulary) -> bool:
    here, there = ({node[:4] for node in each.index} for each in (ours, theirs))
    return ("ICD1" in here and "ICD9" in there) or ("ICD9" in here and "ICD1" in there)


def _row_nodes(table: CodeTable) -> Ints | None:
    """The node of each row of a table's `basic`, or None if its vectors are sums of several rows."""
    if isinstance(table, OntologyTable):
        return table.members
    return None if hasattr(table, "rows") else np.arange(len(table.basic))


def _inherit_vectors(table: CodeTable, donor: CodeTable) -> bool:
    """Give each node the vector that its counterparts have in the donor."""
    like_for_like = type(table) is type(donor) and table.basic.shape[1] == donor.basic.shape[1]
    with torch.no_grad():
        own, theirs = _row_nodes(table), _row_nodes(donor)
        if like_for_like and own is not None and theirs is not None:
            # The other parameters decide how attention mixes the rows, so rows carry over as they are.
            rows = np.full(len(donor.vocabulary), -1)
            rows[theirs] = np.arange(len(theirs))
            pairs = counterparts(table.vocabulary, donor.vocabulary, len(donor.vocabulary)).take(own)
            pairs = Ragged(rows[pairs.values], pairs.offsets).where(rows[pairs.values] >= 0)
            matched = np.flatnonzero(pairs.lengths)
            table.basic[matched] = mean_bag(donor.basic.to(table.basic), pairs.take(matched))
            return bool(len(matched))
        pairs = counterparts(table.vocabulary, donor.vocabulary, donor.known())
        nodes = np.flatnonzero(pairs.lengths[: table.known()])
        if not len(nodes):
            return False
        wanted = mean_bag(donor.compute(np.arange(donor.known())).to(table.basic), pairs.take(nodes))
        if not like_for_like:
            wanted = _resized(wanted, table.compute(nodes))
    _solve(table, nodes, wanted)
    return True


def _resized(vectors: Tensor, fresh: Tensor) -> Tensor:
    """Another model's vectors at the width and scale of fresh ones, with their likenesses kept."""
    mixing = torch.randn(vectors.shape[1], fresh.shape[1], device=fresh.device)
    mixed = (vectors - vectors.mean(0)) @ mixing
    return mixed * (2 * fresh.std() / mixed.std().clamp(min=1e-12)).nan_to_num(1)


def _solve(table: CodeTable, nodes: Ints, wanted: Tensor) -> None:
    """Where a vector is a sum over ancestors, find the rows that add up to the wanted ones, by least
    squares. Codes with no counterpart thereby start near their relatives."""
    with torch.enable_grad():
        optimizer = torch.optim.LBFGS(
            [table.basic], max_iter=_SOLVER_STEPS, history_size=5, line_search_fn="strong_wolfe"
        )

        def error() -> Tensor:
            table.basic.grad = None
            squares = (table.compute(nodes) - wanted).square().sum()
            squares.backward()
            return squares

        optimizer.step(error)
    table.basic.grad = None


def _inherit_tensor(ours: Tensor, theirs: Tensor, network: Model, source: Model) -> bool:
    """Copy a tensor, matching up any axis that runs over labels or over the codes of one kind."""
    if ours.dim() != theirs.dim():
        return False
    mine, other = network.schema, source.schema
    pairs = [
        (mine.labels, other.labels),
        *((mine.inputs[k], other.inputs[k]) for k in mine.inputs if k in other.inputs),
    ]
    for axis, sizes in enumerate(zip(ours.shape, theirs.shape, strict=True)):
        spare = [
            (a, b, sizes[0] - a.size) for a, b in pairs if sizes[0] - a.size == sizes[1] - b.size in (0, 1)
        ]
        if spare and (sizes[0] != sizes[1] or spare[0][0].nodes != spare[0][1].nodes):
            here, there, extra = spare[0]
            rows = _label_rows(here, there, extra)
            matched = np.flatnonzero(rows.lengths)
            ours, theirs = ours.movedim(axis, 0), theirs.movedim(axis, 0)
            if ours.shape[1:] != theirs.shape[1:] or not len(matched):
                return False
            ours[matched] = mean_bag(theirs.reshape(len(theirs), -1), rows.take(matched)).view(
                -1, *ours.shape[1:]
            )
            return True
    if ours.shape == theirs.shape:
        ours.copy_(theirs)
    return ours.shape == theirs.shape


def _label_rows(ours: Vocabulary, theirs: Vocabulary, extra: int) -> Ragged:
    """For each of our codes, their codes that stand for it: those under a counterpart that is a group."""
    codes = theirs.lineages.take(np.arange(theirs.size))
    below = Ragged.from_pairs(codes.values, codes.rows, len(theirs))
    pairs = counterparts(ours, theirs, len(theirs)).take(np.arange(ours.size))
    rows = [below.take(pairs[code]).values.tolist() for code in range(ours.size)]
    return Ragged.from_lists([*rows, *[[theirs.size]] * extra])
