"""The `--prepare` mode, which does the slow set-up in advance. A case creates any input that is still missing."""

from cases import files, interfaces, methods
from context import BenchmarkContext
from environments import ensure_chalcedon_environment


def prepare_default_cases(context: BenchmarkContext) -> None:
    """Install the peers, and create the input files and template databases of the default cases."""
    sets = context.sets
    ensure_chalcedon_environment(context.work_directory)
    methods.get_fpsim2_file(context)
    for set_key in ("diverse_5k", "diverse_100k", "diverse_200k", "moses_1m"):
        context.inputs.get_fingerprint_file(sets[set_key])
    for set_key in ("egfr", "diverse_100k"):
        context.inputs.get_fingerprint_file(sets[set_key], "rdkit5")
    context.databases.ensure_template(sets["egfr"])
    for set_key in interfaces.SET_KEYS:
        for kind in interfaces.FINGERPRINT_KINDS:
            context.databases.ensure_template(sets[set_key], kind)
    for extension in files.IMPORT_EXTENSIONS:
        files.get_import_file(context, extension)
