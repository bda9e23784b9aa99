"""The definition of a clustering: its compounds, fingerprint and method, with validated options and all defaults."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from molclustdb.config.fingerprints import KIND_DEFAULTS, Fingerprint, KindDefaults
from molclustdb.config.method_options import (
    METHOD_OPTIONS,
    BitBirchOptions,
    ButinaOptions,
    check_method_option,
    get_declared_defaults,
)
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter

_THRESHOLD_OPTIONS = frozenset({"similarity", "distance"})
# A substring of an FPS file's type, and the kind whose defaults it gets. The first match applies.
_KIND_BY_FPS_KEYWORD = {
    "maccs": "maccs",
    "pubchem": "maccs",
    "fp2": "rdkit5",
    "path": "rdkit5",
    "rdkit-fingerprint": "rdkit",
    "atompair": "atompair",
    "torsion": "torsion",
    "morgan": "ecfp4",
    "ecfp": "ecfp4",
    "circular": "ecfp4",
}
_UNKNOWN_KIND_DEFAULTS = KIND_DEFAULTS["ecfp4"]._replace(min_threshold=0.15, max_threshold=0.85)


@dataclass(frozen=True)
class Method:
    """The resolved value of each option in `MethodOptions`, or None if the method does not use the option.

    `recluster` is also None when BitBIRCH reclusters for as long as that improves the result.
    """

    method: str = "bitbirch"
    similarity: float | Literal["auto"] | None = None
    sigmas: float | None = None
    distance: float | None = None
    refine: float | Literal["off"] | None = None
    merge: str | None = None
    tolerance: float | None = None
    fixed_tolerance: bool | None = None
    classic: bool | None = None
    branching_factor: int | None = None
    recluster: int | None = None
    recluster_sigmas: float | None = None
    recluster_merge: str | None = None
    break_largest: int | None = None
    reorder: bool | None = None
    attach_singletons: bool | None = None
    neighbours: int | None = None
    shared: int | None = None
    resolution: float | None = None

    @property
    def deduplicates_fingerprints(self) -> bool:
        """Whether identical fingerprints are clustered as one."""
        return self.method in ("bitbirch", "leiden") and not self.classic

    @property
    def requires_full_index(self) -> bool:
        """Whether the method needs all fingerprints in one index in memory."""
        return self.method == "jarvis-patrick" or bool(self.reorder)


def resolve_method(
    options: Mapping[str, Any], kind: KindDefaults, stored: Mapping[str, Any] | None = None
) -> tuple[Method, dict[str, Any]]:
    """Validate `options`, and combine them with the `stored` explicit options and the defaults of `kind`.

    An option whose value is None counts as omitted. Returns the method, and the explicit options to store with it.
    """
    new_options = {name: check_method_option(name, value) for name, value in options.items() if value is not None}
    if new_options.keys() >= _THRESHOLD_OPTIONS:
        raise UsageError(f"Pass {format_parameter('similarity')} or {format_parameter('distance')}, not both.")
    merged_options = _merge_options(stored or {}, new_options)
    defaults = _get_method_defaults(merged_options, kind)
    unmet_requirements = _find_unmet_requirements(defaults | merged_options)
    for name, value in new_options.items():
        if value is False:
            continue
        if name in unmet_requirements:
            raise UsageError(
                f"{format_parameter(name)} has no effect without {unmet_requirements[name]}. Add that, or omit it."
            )
        if name not in defaults:
            method_parameter = format_parameter("method", defaults["method"])
            raise UsageError(f"{format_parameter(name)} does not apply to {method_parameter}. Omit it.")
    defaults = {name: value for name, value in defaults.items() if name not in unmet_requirements}
    explicit_options = {name: value for name, value in merged_options.items() if name in defaults}
    values = defaults | explicit_options
    _check_option_combination(values, kind)
    return Method(**values), explicit_options


def _merge_options(stored_options: Mapping[str, Any], new_options: dict[str, Any]) -> dict[str, Any]:
    """Override `stored_options` with `new_options`. A new method or threshold discards the stored threshold."""
    stored_method = stored_options.get("method", Method.method)
    if new_options.keys() & _THRESHOLD_OPTIONS or new_options.get("method", stored_method) != stored_method:
        stored_options = {name: value for name, value in stored_options.items() if name not in _THRESHOLD_OPTIONS}
    return {**stored_options, **new_options}


def _get_method_defaults(options: Mapping[str, Any], kind: KindDefaults) -> dict[str, Any]:
    """Return the default of each option of the method that `options` selects."""
    method = options.get("method", Method.method)
    defaults: dict[str, Any] = {"method": method}
    if method == "butina":
        defaults |= get_declared_defaults(ButinaOptions)
        if "distance" not in options:
            defaults["similarity"] = kind.butina_threshold
    elif method == "jarvis-patrick":
        neighbour_count = options.get("neighbours", kind.neighbour_count)
        defaults["neighbours"] = neighbour_count
        defaults["shared"] = neighbour_count * kind.shared_neighbour_count // kind.neighbour_count
        defaults["refine"] = kind.refine_threshold
    elif method == "leiden":
        defaults["similarity"] = kind.leiden_threshold
        defaults["neighbours"] = kind.leiden_neighbour_count
        defaults["resolution"] = METHOD_OPTIONS["resolution"].info.default
        defaults["refine"] = kind.refine_threshold
    else:
        defaults |= get_declared_defaults(BitBirchOptions)
        defaults["similarity"] = "auto"
        defaults["refine"] = kind.refine_threshold
        defaults["recluster"] = 0 if options.get("classic") else None
        defaults["recluster_merge"] = options.get("merge", defaults["merge"])
    return defaults


def _find_unmet_requirements(values: Mapping[str, Any]) -> dict[str, str]:
    """Map each option that has no effect under `values` to a description of the setting that it requires."""
    if values["method"] != "bitbirch":
        return {}
    requirements = {}
    if values["similarity"] != "auto":
        requirements["sigmas"] = format_parameter("similarity", "auto")
    if not values["classic"]:
        requirements["branching_factor"] = format_parameter("classic", True)
    if values["recluster"] == 0:
        requirements["recluster_sigmas"] = f"a positive {format_parameter('recluster')}"
        if not values["break_largest"]:
            requirements["recluster_merge"] = (
                f"a positive {format_parameter('recluster')} or {format_parameter('break_largest')}"
            )
    criteria = [values[name] for name in ("merge", "recluster_merge") if name not in requirements]
    if not any(criterion.startswith("tolerance") for criterion in criteria):
        requirements["tolerance"] = requirements["fixed_tolerance"] = (
            f"a tolerance criterion in {format_parameter('merge')} or {format_parameter('recluster_merge')}"
        )
    return requirements


def _check_option_combination(values: Mapping[str, Any], kind: KindDefaults) -> None:
    if values["method"] != "bitbirch" and values.get("similarity") == "auto":
        default_similarity = kind.leiden_threshold if values["method"] == "leiden" else kind.butina_threshold
        raise UsageError(
            f"{values['method'].title()} has no automatic threshold. Set {format_parameter('similarity')} to a number, "
            f"or omit it for {default_similarity}."
        )
    if values["method"] == "jarvis-patrick" and values["shared"] >= values["neighbours"]:
        raise UsageError(
            f"{format_parameter('shared')} must be below {format_parameter('neighbours')} ({values['neighbours']}), "
            f"got {values['shared']}. Otherwise no two compounds can be linked."
        )


def get_kind_defaults(fingerprint: Fingerprint) -> KindDefaults:
    """Return the defaults for `fingerprint`. The type of an FPS file is free text, so it is matched by keyword."""
    if not fingerprint.is_imported:
        return KIND_DEFAULTS[fingerprint.kind]
    for keyword, kind in _KIND_BY_FPS_KEYWORD.items():
        if keyword in fingerprint.kind.lower():
            return KIND_DEFAULTS[kind]
    return _UNKNOWN_KIND_DEFAULTS


@dataclass(frozen=True)
class ClusteringDefinition:
    """The compounds, fingerprint and method of a clustering."""

    libraries: tuple[str, ...]
    where: str | None
    fingerprint: Fingerprint
    method: Method
    explicit_options: Mapping[str, Any]  # the method options that the user set; the others follow the fingerprint
    substructure_query: SubstructureQuery | None = None

    def to_settings(self) -> dict[str, Any]:
        """Return the JSON object that is stored in `runs.settings`."""
        return {
            "libraries": list(self.libraries),
            "where": self.where,
            **(self.substructure_query.to_settings() if self.substructure_query else {}),
            "fingerprint": self.fingerprint.kind,
            "bits": self.fingerprint.bits,
            "as_drawn": self.fingerprint.as_drawn,
            **{name: value for name, value in asdict(self.method).items() if value is not None},
            "chosen": sorted(self.explicit_options),
        }

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "ClusteringDefinition":
        """Restore a definition from the `settings` that `to_settings` returned."""
        return cls(
            libraries=tuple(settings["libraries"]),
            where=settings["where"],
            fingerprint=Fingerprint(settings["fingerprint"], settings["bits"], settings["as_drawn"]),
            method=Method(**{name: settings[name] for name in METHOD_OPTIONS if name in settings}),
            explicit_options={name: settings[name] for name in settings["chosen"]},
            substructure_query=SubstructureQuery.from_settings(settings),
        )

    def list_changed_settings(self, other: "ClusteringDefinition") -> list[str]:
        """Return the names of the settings whose values differ in `other`."""
        settings = self.to_settings()
        other_settings = other.to_settings()
        names = [name for name in settings | other_settings if name != "chosen"]
        return [name for name in names if settings.get(name) != other_settings.get(name)]
