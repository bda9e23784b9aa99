"""Fingerprint settings, and the default thresholds of each kind of fingerprint."""

from dataclasses import dataclass
from typing import NamedTuple

from molclustdb.config.validation import check_boolean, check_integer
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter

MAX_BITS = 32768
MACCS_BITS = 167
MORGAN_RADII = {"ecfp4": 2, "ecfp6": 3}
FPS_PREFIX = "fps:"


class KindDefaults(NamedTuple):
    """The defaults of the clustering methods for one kind of fingerprint."""

    typical_threshold: float  # the automatic BitBIRCH threshold of a set that is too small to measure
    min_threshold: float  # the bounds of the automatic BitBIRCH threshold
    max_threshold: float
    butina_threshold: float
    refine_threshold: float
    leiden_threshold: float
    neighbour_count: int = 14  # Jarvis-Patrick
    shared_neighbour_count: int = 6
    leiden_neighbour_count: int = 12


# docs/methods.md describes how these were measured.
KIND_DEFAULTS = {
    "ecfp4": KindDefaults(0.30, 0.20, 0.60, 0.50, 0.60, 0.45),
    "ecfp6": KindDefaults(0.25, 0.15, 0.50, 0.40, 0.50, 0.38),
    "fcfp4": KindDefaults(0.38, 0.25, 0.65, 0.60, 0.70, 0.55),
    "rdkit": KindDefaults(0.70, 0.65, 0.75, 0.70, 0.80, 0.70, shared_neighbour_count=8),
    "rdkit5": KindDefaults(0.55, 0.50, 0.75, 0.70, 0.80, 0.60, shared_neighbour_count=7),
    "atompair": KindDefaults(0.48, 0.35, 0.60, 0.55, 0.65, 0.55),
    "torsion": KindDefaults(0.35, 0.25, 0.60, 0.55, 0.65, 0.50),
    "maccs": KindDefaults(0.75, 0.65, 0.85, 0.85, 0.90, 0.85, shared_neighbour_count=7),
}


@dataclass(frozen=True)
class Fingerprint:
    """A kind, a width and a standardisation. Fingerprints read from an FPS file have the kind `fps:<its type>`."""

    kind: str = "ecfp4"
    bits: int = 2048
    as_drawn: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KIND_DEFAULTS and not self.is_imported:
            raise UsageError(f"Unknown fingerprint {self.kind!r}. Choose from: {', '.join(KIND_DEFAULTS)}.")
        if self.kind == "maccs" and self.bits != MACCS_BITS:
            raise UsageError(f"MACCS keys always have {MACCS_BITS} bits. Omit {format_parameter('bits')}.")
        if not 1 <= self.bits <= MAX_BITS:
            raise UsageError(f"{format_parameter('bits')} must be from 1 to {MAX_BITS}, got {self.bits}.")

    @property
    def is_imported(self) -> bool:
        """Whether the fingerprints were read from an FPS file, and so cannot be computed."""
        return self.kind.startswith(FPS_PREFIX)

    @property
    def byte_count(self) -> int:
        """The size of one packed fingerprint."""
        return (self.bits + 7) // 8

    @property
    def padded_byte_count(self) -> int:
        """The size of one fingerprint in the kernels' layout, a multiple of 512 bits."""
        return (self.bits + 511) // 512 * 64

    def with_options(
        self, kind: str | None = None, bits: int | None = None, as_drawn: bool | None = None
    ) -> "Fingerprint":
        """Return a copy with each argument that is not None. A new `kind` without `bits` gets its default width."""
        if kind is None:
            kind = self.kind
        elif not kind.startswith(FPS_PREFIX):
            kind = kind.lower()
        if bits is not None:
            bits = check_integer("bits", bits, 1, MAX_BITS)
        elif kind == self.kind:
            bits = self.bits
        else:
            bits = MACCS_BITS if kind == "maccs" else Fingerprint.bits
        return Fingerprint(kind, bits, self.as_drawn if as_drawn is None else check_boolean("as_drawn", as_drawn))

    def __str__(self) -> str:
        return f"{self.kind}, {self.bits} bits" + (", as drawn" if self.as_drawn else "")
