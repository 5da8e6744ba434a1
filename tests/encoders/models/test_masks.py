"""The attention that a GPU runs after a cached prompt, against an explicit mask."""

from types import SimpleNamespace

import pytest
import torch

from embedstore.encoders.models._captions import _attend


@pytest.mark.parametrize("n_queries", [1, 3, 7])
def test_queries_after_a_cached_prompt_see_it_and_no_later_token(n_queries):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(2, 4, n_queries, 8), torch.randn(2, 2, 2, 7, 8)
    mask = torch.ones(n_queries, 7, dtype=torch.bool).tril(7 - n_queries)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
    found, _ = _attend(SimpleNamespace(is_causal=True, num_key_value_groups=2), query, key, value, None)
    torch.testing.assert_close(found, expected.transpose(1, 2))
