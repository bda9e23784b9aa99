"""Choose one resonance form of a zwitterion or a cation, by moving charges along paths of alternating bond orders."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from rdkit import Chem

MAX_FORM_COUNT = 200
MAX_PATH_STEPS = 5_000  # for one charge of one form; the number of paths is exponential in fused ring systems

# Nitro groups, N-oxides, azides and diazo groups in their usual forms, which are never changed.
_STANDARD_DIPOLE = Chem.MolFromSmarts("[#7+;H0]~[$([O-;X1]),$([N-;X1]=*=*)]")
_MOBILE_CATION = Chem.MolFromSmarts("[#6,#7,#8,#15,#16,#34;+;H0,#6,$([#7;X3]);!$([#7]~[$([O-;X1]),$([N-;X1]=*=*)])]")
_ANION = Chem.MolFromSmarts("[#6,#7,#8,#16,#34;-;!$([O,$([NX1]=*=*)]~[#7+;H0])]")
_CHARGED_ATOM = Chem.MolFromSmarts("[!+0]")
_NITRILE = Chem.MolFromSmarts("C#[NX1]")
# Elements, from the most to the least preferred carrier of each charge.
_CARRIERS = {-1: ("O", "S", "Se", "N", "C"), 1: ("N", "S", "Se", "O", "P", "C")}
_BOND_TYPES = {1: Chem.BondType.SINGLE, 2: Chem.BondType.DOUBLE, 3: Chem.BondType.TRIPLE}
_BOND_ORDERS = {bond_type: order for order, bond_type in _BOND_TYPES.items()}


def cancel_conjugated_charges(fragment: Chem.Mol) -> Chem.Mol:
    """Return a form of `fragment` with fewer charges or more standard dipoles, or the same object if there is none."""
    forms = _enumerate_forms(fragment) if fragment.HasSubstructMatch(_ANION) else [fragment]
    if len(forms) == 1:
        return fragment
    best_form = _select_best_form(forms)
    return best_form if _rank_charges(best_form) < _rank_charges(fragment) else fragment


def choose_resonance_form(fragment: Chem.Mol) -> Chem.Mol:
    """Return the same form for each drawing of `fragment`, if it has a delocalised cation, or else `fragment`."""
    forms = _enumerate_forms(fragment)
    return fragment if len(forms) == 1 else _select_best_form(forms)


def _rank_charges(form: Chem.Mol) -> tuple[int, int]:
    return sum(map(abs, _get_charges(form))), -len(form.GetSubstructMatches(_STANDARD_DIPOLE))


def _rank_form(form: Chem.Mol) -> tuple[Any, ...]:
    charged_atoms = _get_charged_atoms(form)
    carrier_ranks = [
        _CARRIERS[charge].index(atom.GetSymbol())
        for atom in charged_atoms
        if atom.GetSymbol() in _CARRIERS.get(charge := atom.GetFormalCharge(), ())
    ]
    cations = [atom for atom in charged_atoms if atom.GetFormalCharge() > 0]
    return (
        _rank_charges(form),
        sum(atom.GetSymbol() == "C" for atom in cations),  # no other form leads to a carbocation
        -len(form.GetAromaticAtoms()),
        -len(form.GetSubstructMatches(_NITRILE)),
        sum(carrier_ranks),
        -sum(atom.GetIsAromatic() + atom.GetDegree() for atom in cations),
    )


def _break_tie(form: Chem.Mol) -> tuple[str, int, str]:
    # Moving a charge clears the geometry of a double bond, so prefer the form that kept it.
    stereo_bond_count = sum(bond.GetStereo() != Chem.BondStereo.STEREONONE for bond in form.GetBonds())
    return Chem.MolToSmiles(form, isomericSmiles=False), -stereo_bond_count, Chem.MolToSmiles(form)


def _select_best_form(forms: list[Chem.Mol]) -> Chem.Mol:
    ranks = list(map(_rank_form, forms))
    best_rank = min(ranks)
    best_forms = [form for form, rank in zip(forms, ranks, strict=True) if rank == best_rank]
    return best_forms[0] if len(best_forms) == 1 else min(best_forms, key=_break_tie)


def _get_charged_atoms(form: Chem.Mol) -> list[Chem.Atom]:
    matches = form.GetSubstructMatches(_CHARGED_ATOM, maxMatches=form.GetNumAtoms())  # faster than a loop over atoms
    return [form.GetAtomWithIdx(index) for (index,) in matches]


def _get_charges(form: Chem.Mol) -> tuple[int, ...]:
    charges = [0] * form.GetNumAtoms()
    for atom in _get_charged_atoms(form):
        charges[atom.GetIdx()] = atom.GetFormalCharge()
    return tuple(charges)


def _enumerate_forms(fragment: Chem.Mol) -> list[Chem.Mol]:
    """Return `fragment`, then one form for each other distribution of its charges."""
    forms = [fragment]
    if not fragment.HasSubstructMatch(_MOBILE_CATION):
        return forms
    seen_keys: set[tuple[int, ...]] = {_get_charges(fragment)}
    for form in forms:  # breadth-first: the list grows
        kekule_form = Chem.Mol(form)
        Chem.Kekulize(kekule_form, clearAromaticFlags=True)
        form_charges = _get_charges(form)
        for (source,) in (*form.GetSubstructMatches(_ANION), *form.GetSubstructMatches(_MOBILE_CATION)):
            for path in _find_paths(kekule_form, source):
                charges = list(form_charges)
                charges[path[-1]] += charges[source]
                charges[source] = 0
                # A sulfonium ion can gain a double bond to any of its neighbours, with equal charges.
                key = (*charges, *(path[-2:] if form_charges[path[-1]] > 0 else ()))
                if key not in seen_keys and len(forms) < MAX_FORM_COUNT:
                    seen_keys.add(key)
                    if (moved := _move_charge(kekule_form, path)) is not None:
                        forms.append(moved)
    return forms


def _get_first_order_change(source: Chem.Atom) -> int:
    """Return 1 if `source` loses its charge by gaining a bond, as an anion or a carbocation does, otherwise -1."""
    return 1 if source.GetFormalCharge() < 0 or source.GetSymbol() == "C" else -1


def _find_paths(kekule_form: Chem.Mol, source_index: int) -> Iterator[list[int]]:
    """Yield the atom indices of each alternating path along which the charge of atom `source_index` can move."""
    source = kekule_form.GetAtomWithIdx(source_index)
    fixed_indices = {index for match in kekule_form.GetSubstructMatches(_STANDARD_DIPOLE) for index in match}
    stack = [([source_index], _get_first_order_change(source))]
    for _ in range(MAX_PATH_STEPS):
        if not stack:
            return
        path, order_change = stack.pop()
        for bond in kekule_form.GetAtomWithIdx(path[-1]).GetBonds():
            index = bond.GetOtherAtomIdx(path[-1])
            order = _BOND_ORDERS.get(bond.GetBondType())
            if order and order + order_change in _BOND_TYPES and index not in path and index not in fixed_indices:
                atom = kekule_form.GetAtomWithIdx(index)
                if _accepts_charge(atom, source.GetFormalCharge(), order_change):
                    yield [*path, index]
                if atom.GetSymbol() in ("C", "N"):  # a sulfonyl or phosphoryl group ends the conjugation
                    stack.append(([*path, index], -order_change))


def _accepts_charge(atom: Chem.Atom, charge: int, order_change: int) -> bool:
    """Return whether `charge` can move to `atom` while the order of its bond changes by `order_change`."""
    symbol = atom.GetSymbol()
    if charge < 0 and atom.GetFormalCharge() == 1:
        # An iminium ion loses a bond, and a phosphonium ion gains one. Only a nitrogen keeps its protons.
        symbols = ("P", "S", "Se") if order_change > 0 else ("N", "O", "S", "Se")
        return symbol in symbols and (symbol == "N" or not atom.GetTotalNumHs())
    if order_change != charge or symbol not in ("N", "O", "S", "Se"):
        return False
    if atom.GetFormalCharge():
        return atom.GetFormalCharge() == -charge
    has_lowest_valence = atom.GetTotalValence() == (3 if symbol == "N" else 2)
    return has_lowest_valence and (charge < 0 or not atom.GetTotalNumHs())


def _move_charge(kekule_form: Chem.Mol, path: list[int]) -> Chem.Mol | None:
    """Return a copy of `kekule_form` with the charge of the first atom of `path` on its last, or None if invalid."""
    moved = Chem.Mol(kekule_form)
    source, target = moved.GetAtomWithIdx(path[0]), moved.GetAtomWithIdx(path[-1])
    order_change = _get_first_order_change(source)
    for atom in source, target:
        atom.SetNumExplicitHs(atom.GetTotalNumHs())
        atom.SetNoImplicit(True)
    target.SetFormalCharge(target.GetFormalCharge() + source.GetFormalCharge())
    source.SetFormalCharge(0)
    for begin, end in pairwise(path):
        bond = moved.GetBondBetweenAtoms(begin, end)
        bond.SetBondType(_BOND_TYPES[_BOND_ORDERS[bond.GetBondType()] + order_change])
        bond.SetStereo(Chem.BondStereo.STEREONONE)
        bond.SetBondDir(Chem.BondDir.NONE)
        order_change = -order_change
    return None if Chem.SanitizeMol(moved, catchErrors=True) else moved
