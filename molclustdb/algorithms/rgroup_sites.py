"""Choose each molecule's match of a core so that like substituents share a site, and number the sites."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count

PASS_COUNT = 3

# The molecule's atom for each core atom, and the sorted (core atom, SMILES, bond index) of its substituents.
CoreMatch = tuple[tuple[int, ...], tuple[tuple[int, str, int], ...]]
Site = tuple[int, int]  # a core atom, and an ordinal that distinguishes several substituents on it


def choose_matches(alternatives: Sequence[Sequence[CoreMatch]], atoms_by_label: Mapping[int, int]) -> list[CoreMatch]:
    """Return one match from each non-empty entry of `alternatives`.

    A molecule takes the match that adds the fewest sites to the labelled ones and to those of the other molecules, then
    the one whose substituents and sites are the most frequent. Later passes revise the choices in the same way.
    """
    labelled_sites = set(_list_sites(sorted(atoms_by_label.values())))
    site_counts: Counter[Site] = Counter()
    substituent_counts: Counter[tuple[int, str]] = Counter()

    def add_counts(match: CoreMatch, increment: int) -> None:
        for site, substituent in zip(_list_match_sites(match), match[1], strict=True):
            site_counts[site] += increment
            substituent_counts[substituent[:2]] += increment

    def compute_cost(match: CoreMatch) -> tuple[int, int, int, int]:
        sites = _list_match_sites(match)
        unlabelled_sites = [site for site in sites if site not in labelled_sites]
        return (
            len(unlabelled_sites) if labelled_sites else 0,
            sum(not site_counts[site] for site in unlabelled_sites),
            -sum(substituent_counts[substituent[:2]] for substituent in match[1]),
            -sum(site_counts[site] for site in sites),
        )

    chosen: dict[int, CoreMatch] = {}
    for _ in range(PASS_COUNT):
        for index, matches in enumerate(alternatives):
            if index in chosen:
                add_counts(chosen[index], -1)
            chosen[index] = min(matches, key=compute_cost)
            add_counts(chosen[index], 1)
    return list(chosen.values())


def label_sites(
    matches: Sequence[CoreMatch], atoms_by_label: Mapping[int, int]
) -> tuple[dict[int, int], list[dict[int, int]]]:
    """Return the core atom of each label, and for each of `matches` the bond index of each label that it uses.

    The given `atoms_by_label` are kept. Other sites get the lowest free labels, by descending number of distinct
    substituents on their atom.
    """
    given_labels = sorted(atoms_by_label, key=lambda label: (atoms_by_label[label], label))
    labels_by_site = dict(zip(_list_sites(sorted(atoms_by_label.values())), given_labels, strict=True))
    substituent_counts = Counter(substituent[:2] for _, substituents in matches for substituent in substituents)
    distinct_counts = Counter(atom for atom, _ in substituent_counts)
    new_sites = {site for match in matches for site in _list_match_sites(match)} - labels_by_site.keys()
    free_labels = (label for label in count(1) if label not in atoms_by_label)
    for site in sorted(new_sites, key=lambda site: (-distinct_counts[site[0]], site)):
        labels_by_site[site] = next(free_labels)
    bonds_by_label = []
    for match in matches:
        # Of several substituents on one atom, the most frequent takes the first site.
        substituents = sorted(match[1], key=lambda substituent: (substituent[0], -substituent_counts[substituent[:2]]))
        sites = _list_match_sites(match)
        bonds_by_label.append(
            {labels_by_site[site]: bond for site, (*_, bond) in zip(sites, substituents, strict=True)}
        )
    return dict(sorted((label, atom) for (atom, _), label in labels_by_site.items())), bonds_by_label


def _list_match_sites(match: CoreMatch) -> list[Site]:
    return _list_sites([atom for atom, _, _ in match[1]])


def _list_sites(sorted_atoms: list[int]) -> list[Site]:
    return [(atom, index - sorted_atoms.index(atom)) for index, atom in enumerate(sorted_atoms)]
