import onnx
from support import operator_table

from tenfuse.frontends.onnx import registry
from tenfuse.frontends.onnx.functions import find_schema, has_body
from tenfuse.frontends.onnx.translate import NEWEST_OPSET


def test_the_table_of_operators_lists_every_definition():
    """If this fails, run `PYTHONPATH=tests python -m support.operator_table`."""
    supported = operator_table.PAGE.read_text().partition("## Not supported")[0]
    words = set(supported.replace(",", " ").split())
    assert [name for _, name in registry.definitions() if name not in words] == []


def test_every_attribute_of_the_standard_has_a_meaning_at_every_opset():
    unknown = set()
    for domain, name in registry.definitions():
        for opset in range(7, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1):
            schema, definition = (
                find_schema(domain, name, opset),
                registry.find(domain, name, opset),
            )
            if schema and definition and not has_body(schema):
                unknown.update((name, x) for x in definition.unknown(list(schema.attributes)))
    assert unknown == {("Constant", "value_string"), ("Constant", "value_strings")}
