"""The manual's examples run, and what it generates is current."""

import doctest
import importlib
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from command_line import run

import likelynet as ln
from likelynet.models.predictions import Predictions

pytestmark = pytest.mark.usefixtures("brief_training")

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@EACH_PAGE
def test_examples_run(page, beside_examples):
    names = {}
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for command in (
            re.findall(r"(?:^|\.venv/bin/)likelynet (.*)", code, re.MULTILINE) if language == "sh" else ()
        ):
            run(*shlex.split(command, comments=True))


@EACH_PAGE
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_docstring_examples(beside_examples):
    """They may use the names that the first example of the reference sets up."""
    names = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.DOTALL)[1],
        names,
    )
    sources = [path for path in Path(ln.__file__).parent.rglob("*.py") if ">>>" in path.read_text("utf-8")]
    modules = [
        ".".join(path.relative_to(Path(ln.__file__).parents[1]).with_suffix("").parts) for path in sources
    ]
    results = [
        doctest.testmod(importlib.import_module(own.removesuffix(".__init__")), extraglobs=names)
        for own in modules
    ]
    assert sum(own.attempted for own in results) > 50
    assert not sum(own.failed for own in results)


def test_every_public_name_has_a_docstring():
    classes = (ln.Regressor, ln.Classifier, ln.GLM, ln.Head, ln.families.Family, Predictions)
    owners = [ln, ln.diagnostics, ln.plots, *classes]
    names = {
        owner: getattr(owner, "__all__", None) or [name for name in dir(owner) if name[0] != "_"]
        for owner in owners
    }
    found = {(str(owner), name): getattr(owner, name) for owner in owners for name in names[owner]}
    assert [
        key
        for key, own in found.items()
        if (callable(own) or isinstance(own, property)) and not inspect.getdoc(own)
    ] == []


def test_the_table_of_families_is_the_registrys():
    script = runpy.run_path(str(ROOT / "docs" / "make_family_table.py"))
    assert script["family_table"]() in script["PAGE"].read_text("utf-8")


def test_the_image_example_learns_its_own_uncertainty():
    result = runpy.run_path(str(ROOT / "examples" / "image_coverage.py"))
    assert result["coverage"] == pytest.approx(0.9, abs=0.04)
    assert result["noisy"] > 1.5 * result["clear"]


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


def test_the_policy_finds_the_best_action_and_keeps_exploring():
    result = example("beta_policy")
    assert result.error < 0.05
    assert result.spread > 1.5 * result.greedy_spread


def test_the_autoencoder_invents_images_with_exact_zeros_and_ones():
    result = example("digits_vae")
    assert result.error < 0.7 * (result.test - result.train.mean(0)).abs().mean()
    for value in (0, 1):
        assert (result.invented == value).float().mean().item() == pytest.approx(
            (result.test == value).float().mean().item(), abs=0.03
        )


def test_the_forecasters_paths_cover_the_total():
    assert example("forecast_paths").coverage == pytest.approx(0.9, abs=0.05)
