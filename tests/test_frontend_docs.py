"""The examples on the frontends' pages run as they stand."""

import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["numpy", pytest.param("torch", marks=pytest.mark.models)])
def test_examples_run(page):
    pytest.importorskip(page)
    text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), f"{page}.md", "exec"), {"__name__": "example"})
