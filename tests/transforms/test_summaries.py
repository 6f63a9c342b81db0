import ast

import pytest

from gradrepair_transforms._helpers.code import brief
from gradrepair_transforms._helpers.order.rewrites import listed


@pytest.mark.parametrize(
    ("names", "expected"), [("", "it"), ("aa", "a"), ("abcd", "a, b, c and d"), ("abcde", "a, b and 3 more")]
)
def test_long_lists_are_counted(names, expected):
    assert listed(names) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("heads(x, 4)", "heads(x, 4)"),
        ("self.to_heads(projected_queries, self.head_count)", "self.to_heads(...)"),
        ("self.memory[first_free_position:last_free_position]", "self.memory[...]"),
        ("projected_queries * attention_temperature_scale", "projected_queries ..."),
        ("self.encoder.position_embeddings.lookup.weight", "self.encoder.position_embeddings.lookup.weight"),
    ],
)
def test_no_name_is_cut_in_two(code, expected):
    assert brief(ast.parse(code, mode="eval").body) == expected
