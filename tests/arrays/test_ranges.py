import math

import numpy as np
import pytest

from embedstore import InputError
from embedstore._arrays.ranges import number_below, whole_number


@pytest.mark.parametrize("value", [True, np.True_, 0, 10, 2.0, "2", None])
def test_a_whole_number_is_refused_outside_its_range(value):
    with pytest.raises(InputError, match="`k` must be a whole number from 1 to 9, not "):
        whole_number("`k`", value, 1, 10)


@pytest.mark.parametrize("value", [True, 0, -0.5, 2, math.nan, math.inf, "1", None])
def test_a_number_is_refused_outside_its_range(value):
    with pytest.raises(InputError, match="`C` must be a number above 0 and below 2, not "):
        number_below("`C`", value, 2, zero=False)


def test_numpy_numbers_become_plain_ones():
    assert repr([whole_number("`k`", np.int8(9), 1, 10), number_below("`C`", np.float32(0))]) == "[9, 0.0]"
