"""Whatever has a public name is a promise, so a new one must be added here and to the docs."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.small_models import parse

import tenfuse
from tenfuse.api.variants import Needs, Unbuildable
from tenfuse.frontends.known import NeedsValues

DOCS = Path(__file__).parents[2] / "docs"


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.fixture(scope="module")
def model():
    return tenfuse.compile(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))


def test_the_docs_list_every_public_name(model):
    api, keys = ((DOCS / name).read_text() for name in ("api.md", "cli.md"))
    offered = {x for x in public(tenfuse) if not inspect.ismodule(getattr(tenfuse, x))}
    assert offered == set(tenfuse.__all__)
    options = inspect.signature(tenfuse.compile).parameters
    assert [x for x in (*offered, *public(model), *options) if f"`{x}" not in api] == []
    assert public(model.inputs[0]) == {"name", "dtype", "shape"}
    assert public(tenfuse.Dim("n")) == {"name", "max", "typical"}
    report = model.explain()
    assert public(report) == {*report.to_dict(), "to_dict", "to_html"}
    assert [x for x in report.to_dict() if f"`{x}`" not in keys] == []


def test_the_backend_is_imported_when_it_is_first_named():
    code = "import sys, tenfuse; assert 'onnx' not in sys.modules; tenfuse.onnx_backend.prepare"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(tenfuse, "no_such_name")


@pytest.mark.parametrize("error", [Unbuildable("why", Needs()), NeedsValues(["axes"])])
def test_a_private_kind_of_error_pickles_as_its_public_base(error):
    data = pickle.dumps(error)
    copy = pickle.loads(data)
    assert (type(copy), str(copy)) == (tenfuse.UnsupportedError, str(error))
    assert b"tenfuse." not in data


def test_numbers_may_be_numpys_and_names_must_be_text():
    assert repr(tenfuse.Dim("n", max=np.int8(9))) == "Dim(name='n', max=9, typical=None)"
    for mistake in (lambda: tenfuse.Dim(9), lambda: tenfuse.Model("model.onnx")):
        with pytest.raises(tenfuse.InputError):
            mistake()
