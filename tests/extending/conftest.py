import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


@pytest.fixture
def follow(monkeypatch):
    """Run the manual's opening sample and one of its recipes, as a user's own module."""

    def follow(heading):
        opening, *sections = re.split(r"^## ", PAGE.read_text("utf-8"), flags=re.M)
        (recipe,) = (section for section in sections if section.startswith(heading + "\n"))
        code = "\n".join(re.findall(r"^```python\n(.*?)^```", opening + recipe, flags=re.S | re.M))
        for script in re.findall(r"\]\((\S+\.py)\)", recipe):
            code += (PAGE.parent / script).read_text("utf-8")
        assert not re.search(r"\._(?!_)|import _", code), "A recipe may use public names only."
        module = ModuleType("recipe")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(compile(code, PAGE.name, "exec"), vars(module))
        return module

    return follow
