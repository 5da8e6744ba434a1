"""How well a caption fits its photo, without any reference: a cosine from SigLIP or CLIP, or CLIPScore."""

import numpy as np
import pandas as pd

from .._errors import InputError
from .._names import with_options
from ..photos._photos import Folders, PhotoFolders, image_folders

# CLIPScore (Hessel et al., 2021) is 2.5 max(cosine, 0) under this model, with this prompt before the caption.
CLIPSCORE_MODEL = "openai/clip-vit-base-patch32"
_CLIPSCORE_PROMPT = "A photo depicts "
_CLIPSCORE_WEIGHT = 2.5


class PhotoFit:
    """The metric of fit under one model, or under that of ``siglip-fit`` if ``model`` is None."""

    def __init__(self, images: Folders, model: str | None, device: str) -> None:
        self._folders, self._model, self._device = image_folders(images), model, device
        if not self._folders:
            raise InputError("`fit_model` needs the photos. Give their folder as `images`.")
        self.name = "clipscore" if model == CLIPSCORE_MODEL else "photo_fit"
        self.legend = f"Photo fit is the cosine of caption and photo under {model or 'SigLIP'}. It is not CLIPScore."
        if self.name == "clipscore":
            self.legend = f"CLIPScore is that of Hessel et al. (2021), under {model}."

    def scores(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the fit of each row's caption to its image. Each distinct photo and caption is encoded once."""
        from .. import encode  # slow to import

        folders, options = PhotoFolders(self._folders), {"model": str(self._model)} if self._model else {}
        if missing := [name for name in rows["image"].unique() if not folders.files(name)]:
            raise InputError(
                f"There is no photo under {', '.join(map(str, self._folders))} for {len(missing):,} of the images, "
                f"such as '{missing[0]}'. Give `images` the folder that holds them, or remove their results."
            )
        if self.name == "clipscore":
            rows, options["normalise"] = rows.assign(caption=_CLIPSCORE_PROMPT + rows["caption"]), "false"
        feature = with_options("siglip-fit", options)
        # In float32, so that a published figure does not depend on the device.
        found = encode(rows, feature, images=self._folders, device=self._device, precision="float32", progress=True)
        cosines = found[feature][:, 0]
        return _CLIPSCORE_WEIGHT * cosines.clip(0) if self.name == "clipscore" else cosines


def photo_fit(images: Folders, fit_model: str | None, device: str) -> PhotoFit | None:
    """Return the metric that these arguments ask for, if any."""
    return PhotoFit(images, fit_model, device) if fit_model != "none" and (fit_model or image_folders(images)) else None
