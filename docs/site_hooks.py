"""What MkDocs needs beyond `docs/`: the README as the first page, the examples, and each family's formula."""

import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in (ROOT / "examples").glob("*.py"):
        files.append(File.generated(config, f"examples/{path.name}.txt", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./(examples/\w+\.py)\)", r"](\1.txt)", markdown)


class FamilyFormulas(griffe.Extension):
    """A family's formula is added to its docstring on import, so reading the source does not show it."""

    def on_class_instance(self, *, cls, **_):
        import likelynet as ln

        if cls.path.startswith("likelynet.families.") and hasattr(ln.families, cls.name) and cls.docstring:
            cls.docstring.value = inspect.getdoc(getattr(ln.families, cls.name))
