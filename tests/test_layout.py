"""The order in which the package's parts may import each other."""

import ast
import graphlib

import pytest

from neurobundles.bundle.setting_types import TYPES
from neurobundles.bundle.settings import CONFIGS, defaults_in, stock_config
from tests.helpers import BUNDLES, ROOT

PACKAGE = ROOT / "common" / "neurobundles"
ORDER = [
    *("data", "runtime", "progress", "networks", "model"),
    *("transforms", "sampling", "inferers", "extraction", "qc", "training", "results"),
    *("methods", "bundle", "exporting", "api", "cli", "experiments"),
]
TREES = {
    path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imports_of(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            yield from (name for name in [base, *((*base, alias.name) for alias in node.names)] if name in TREES)


def test_each_part_imports_only_those_before_it_and_no_method_another():
    assert {module[0] for module in TREES} == set(ORDER)
    for module in TREES:
        for imported in imports_of(module):
            assert ORDER.index(imported[0]) <= ORDER.index(module[0]), (module, imported)
            assert imported[0] != "methods" or module[0] == "experiments" or imported[1] == module[1], (
                module,
                imported,
            )


def test_no_modules_import_each_other_in_a_ring():
    assert len(list(graphlib.TopologicalSorter({m: imports_of(m) for m in TREES}).static_order())) == len(TREES)


def test_only_commands_exit_or_read_the_command_line():
    for module, tree in TREES.items():
        if module[0] not in ("bundle", "cli", "experiments"):
            assert not [word for word in ("sys.argv", "sys.exit", "SystemExit") if word in ast.unparse(tree)], module


@pytest.mark.parametrize("bundle", BUNDLES)
def test_every_setting_has_a_declared_type(bundle):
    for config in CONFIGS:
        assert defaults_in(stock_config(ROOT / "bundles" / bundle, config)).keys() <= TYPES.keys()
