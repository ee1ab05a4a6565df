"""Each package imports only from those before it, and no modules import each other, even inside functions."""

import ast
import graphlib
from pathlib import Path

import likelynet

ROOT = Path(likelynet.__file__).parent
LAYERS = (
    "version atomic numerics kernels families nn data models tabular linear storage automatic diagnostics cli"
)
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(node):
    """The library's modules that this code loads. Those that only a type checker sees are left out."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & set(MODULES)
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        full = (f"{node.module}.{alias.name}" for alias in node.names)
        return {name if name in MODULES else node.module for name in full} & set(MODULES)
    return set().union(*map(imports, ast.iter_child_nodes(node)))


IMPORTS = {name: imports(ast.parse(path.read_text("utf-8"))) for name, path in MODULES.items()}


def layer(module):
    return module.split(".")[1]


def test_packages_import_only_from_those_before_them():
    rank = {name: k for k, name in enumerate([*LAYERS.split(), "__main__"])}
    pairs = [(user, used) for user in IMPORTS for used in IMPORTS[user] if "." in user and "." in used]
    assert [pair for pair in pairs if rank[layer(pair[0])] < rank[layer(pair[1])]] == []
    assert {layer(used) for user, used in pairs if layer(user) == "data"} <= {"data", "atomic"}
    assert "tabular" not in {layer(used) for user, used in pairs if layer(user) == "linear"}
    assert {layer(user) for user in IMPORTS if "likelynet" in IMPORTS[user]} == {"cli"}


def test_the_command_line_calls_public_names():
    used = {name for user in IMPORTS if user.startswith("likelynet.cli") for name in IMPORTS[user]}
    assert {name for name in used if not name.startswith("likelynet.cli")} == {
        "likelynet",
        "likelynet.data.messages",
    }


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)
