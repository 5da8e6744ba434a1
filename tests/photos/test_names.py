"""The quick searches among millions of names, against `keys_by_name`, which looks at every one."""

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from embedstore.photos._names import has_stem, keys_by_name, stems_of, synonyms, with_possible_synonyms

FOLDERS = ["", "", "./", "a/", "a\\", "v1.0/", "val2017/", "http://images.cocodataset.org/val2017/"]
STEMS = ["42", "0042", "42.0", "0", "000000000042", "COCO_val2014_000000000042", "caf\u00e9", "cafe\u0301", "x.y"]
NAMES = st.tuples(*map(st.sampled_from, (FOLDERS, STEMS, ["", ".jpg", ".jpg", ".PNG"]))).map("".join)


@given(st.lists(NAMES, min_size=1, max_size=30, unique=True))
def test_no_synonym_is_overlooked(names):
    rows = pd.DataFrame({"image": names})
    keys, _ = keys_by_name([rows])
    (possible,) = with_possible_synonyms([rows])
    for group in synonyms(names, keys):
        assert set(group) <= set(possible.image)
        assert set(group) <= set(rows.image[has_stem(rows, stems_of([pd.DataFrame({"image": group[:1]})]))])


def test_plain_names_need_no_closer_look():
    (possible,) = with_possible_synonyms([pd.DataFrame({"image": ["a/1.jpg", "b/1.jpg", "2.jpg", "002", "3"]})])
    assert possible.image.tolist() == ["2.jpg", "002"]
