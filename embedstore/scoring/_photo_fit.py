"""How well a caption fits its photo, without any reference: a cosine from SigLIP or CLIP, or CLIPScore."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._errors import InputError
from .._io.urls import Location
from .._names import with_options
from ..photos._photos import Folders, PhotoFolders, image_folders

# CLIPScore (Hessel et al., 2021) is 2.5 max(cosine, 0) under this model, with this prompt before the caption.
CLIPSCORE_MODEL = "openai/clip-vit-base-patch32"
_CLIPSCORE_PROMPT = "A photo depicts "
_CLIPSCORE_WEIGHT = 2.5


class PhotoFit(NamedTuple):
    """The metric of fit under one model, or under that of ``siglip-fit`` if ``model`` is None."""

    folders: list[Location]
    model: str | None
    device: str

    @property
    def name(self) -> str:
        return "clipscore" if self.model == CLIPSCORE_MODEL else "photo_fit"

    @property
    def legend(self) -> str:
        if self.name == "clipscore":
            return f"CLIPScore is that of Hessel et al. (2021), under {self.model}."
        return f"Photo fit is the cosine of caption and photo under {self.model or 'SigLIP'}. It is not CLIPScore."

    def scores(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the fit of each row's caption to its image. Each distinct photo and caption is encoded once."""
        folders = PhotoFolders(self.folders)
        if missing := [name for name in rows["image"].unique() if not folders.files(name)]:
            raise InputError(
                f"There is no photo under {', '.join(map(str, self.folders))} for {len(missing):,} of the images, "
                f"such as '{missing[0]}'. Give `images` the folder that holds them, or remove their results."
            )
        if self.name == "photo_fit":
            return self._cosines(rows, {"model": self.model} if self.model else {})
        prompted = rows.assign(caption=_CLIPSCORE_PROMPT + rows["caption"])
        return _CLIPSCORE_WEIGHT * self._cosines(prompted, {"model": CLIPSCORE_MODEL, "normalise": "false"}).clip(0)

    def _cosines(self, rows: pd.DataFrame, options: dict[str, str]) -> np.ndarray:
        from .. import encode  # slow to import

        feature = with_options("siglip-fit", options)
        # In float32, so that a published figure does not depend on the device.
        found = encode(rows, feature, images=self.folders, device=self.device, precision="float32", progress=True)
        return found[feature][:, 0]


def photo_fit(images: Folders, fit_model: str | None, device: str) -> PhotoFit | None:
    """Return the metric that these arguments ask for, if any."""
    folders = image_folders(images)
    if fit_model == "none":
        return None
    if fit_model and not folders:
        raise InputError("`fit_model` needs the photos. Give their folder as `images`.")
    return PhotoFit(folders, fit_model and str(fit_model), device) if folders else None
