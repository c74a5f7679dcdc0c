"""Non-negative sparse codes for many signals at once, and a dictionary for them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from planktonray.features.device import product

PENALTY = 0.2
ROUNDS = 8
_LEARNING_ROUNDS, _ATOM_STEPS, _CHUNK = 6, 8, 1024


def sparse_codes(x: Tensor, atoms: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """Atom numbers and weights, each (signals, ROUNDS), for min |x - a @ atoms|^2 / 2 + PENALTY * sum(a) with a >= 0.

    An active-set method. Each round takes in the atom with the steepest descent, solves exactly on the atoms
    that are in, and drops those that went negative. The inverse of their Gram matrix is kept by rank-one
    updates, with the signals on the last axis so that every operation runs on long vectors.
    """
    gains = product(x, atoms).sub_(PENALTY)
    chosen = torch.zeros(ROUNDS, len(x), dtype=torch.long, device=x.device)
    weights, inverse = x.new_zeros(ROUNDS, len(x)), x.new_zeros(ROUNDS, ROUNDS, len(x))
    slope = gains
    for held in range(ROUNDS):
        a, h = weights[: held + 1], inverse[: held + 1, : held + 1]
        if held:
            bags, shares = chosen[:held].T.contiguous(), weights[:held].T.neg().contiguous()
            slope = F.embedding_bag(bags, gram, per_sample_weights=shares, mode="sum").add_(gains)
        steepest, chosen[held] = _largest(slope)
        overlaps = gram.take(chosen[: held + 1] * len(gram) + chosen[held])
        direction = (h * overlaps).sum(1).neg_()
        direction[held] = 1
        curvature = (direction * overlaps).sum(0)
        scaled = direction * ((steepest > 1e-5) & (curvature > 1e-5)) / curvature.clamp(min=1e-5)
        a.addcmul_(scaled, steepest)
        h.addcmul_(scaled[:, None], direction)
        for _ in range(min(held, 2)):
            lowest, at = a.min(0, keepdim=True)
            column = h.gather(0, at[None].expand(1, held + 1, -1))[0]
            scaled = column * (lowest < -1e-6) / column.gather(0, at).clamp(min=1e-5)
            a.addcmul_(scaled, lowest, value=-1)
            h.addcmul_(scaled[:, None], column, value=-1)
    return chosen.T, weights.T.clamp(min=0)


def _largest(values: Tensor) -> tuple[Tensor, Tensor]:
    """As `values.max(1)`, several times faster: only the maximum without its place is vectorised."""
    blocks = values.unflatten(1, (-1, 32))
    column = blocks.amax(1).argmax(1)
    best, row = blocks.gather(2, column[:, None, None].expand(-1, blocks.shape[1], 1))[:, :, 0].max(1)
    return best, 32 * row + column


def learn_dictionary(x: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Non-negative atoms of length 1, by turns of coding and projected gradient steps."""
    atoms = x[torch.randperm(max(len(x), count), generator=random)[:count] % len(x)]
    for _ in range(_LEARNING_ROUNDS):
        gram = atoms @ atoms.T
        together, explained = x.new_zeros(count, count), torch.zeros_like(atoms)
        for part in x.split(_CHUNK):
            chosen, weights = sparse_codes(part, atoms, gram)
            codes = x.new_zeros(len(part), count).scatter_add_(1, chosen, weights).T.to_sparse()
            together += codes @ codes.to_dense().T
            explained += codes @ part
        steps = 1 / together.sum(1, keepdim=True).clamp(min=1e-3)  # short enough for all atoms to move at once
        for _ in range(_ATOM_STEPS):
            atoms = F.normalize((atoms + steps * (explained - together @ atoms)).clamp(min=0))
    return atoms
