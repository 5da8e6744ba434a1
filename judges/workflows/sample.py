"""A synthetic sample: drawn scenes, with captions composed in two styles."""

import random
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw

_COLOURS = ["red", "blue", "green", "orange", "purple", "yellow"]
_SIDES = {"triangle": 3, "square": 4, "hexagon": 6, "circle": 48}
_GROUNDS = ["white", "grey", "black"]
_CHATTY = [
    "Someone has drawn a {first} just left of a {second}.",
    "Two shapes on {ground}: a {first}, then a {second}.",
    "The {second} sits to the right of a {first}.",
    "A {first} and a {second}.",
    "Looks like a {first} keeping a {second} company!",
]
_PLAIN = [
    "a {first} and a {second}",
    "a {first} on a {ground} background",
    "a picture of a {second} next to a {first}",
    "a close up of a {second}",
    "the {second} sits next to a {first}",
]


def write_sample(folder: Path, n_scenes: int = 60) -> Path:
    """Write ``images/`` and ``captions.csv``, the same each time, and return the latter."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    chance, rows = random.Random(0), []
    for number in range(n_scenes):
        words = {"ground": chance.choice(_GROUNDS)}
        image = Image.new("RGB", (224, 224), words["ground"])
        for place, x in (("first", 60), ("second", 164)):
            colour, shape = chance.choice(_COLOURS), chance.choice(list(_SIDES))
            circle = (x, chance.randint(60, 164), chance.randint(25, 48))
            ImageDraw.Draw(image).regular_polygon(circle, _SIDES[shape], fill=colour)
            words[place] = f"{colour} {shape}"
        name = f"scene-{number:03}.png"
        image.save(folder / "images" / name)
        for label, templates, count in (("human", _CHATTY, 2), ("machine", _PLAIN, 3)):
            rows += [
                (name, text.format(**words), label, f"synthetic-{label}") for text in chance.sample(templates, count)
            ]
    pd.DataFrame(rows, columns=["image", "caption", "label", "source"]).to_csv(folder / "captions.csv", index=False)
    return folder / "captions.csv"
