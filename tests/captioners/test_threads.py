"""One captioner, shared between threads."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from embedstore import captioners
from embedstore.captioners import Decoding


@pytest.mark.slow
def test_each_thread_gets_what_it_would_get_alone(store, model):
    captioner, photos = captioners.load(model), store.path.parent / "photos"
    names = store.rows["image"].unique()

    def captions(number):
        rows = pd.DataFrame({"image": names[number::4]})
        decoding = Decoding(temperature=2, seed=number) if number % 2 else Decoding()
        return captioner.generate(rows, decoding, images=photos)["caption"].tolist()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(captions, [0, 1, 2, 3] * 3))
    assert together == [captions(number) for number in range(4)] * 3
    assert len({tuple(each) for each in together}) == 4
