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


def photo_fit(rows: pd.DataFrame, images: Folders, model: str | None, device: str) -> tuple[str, np.ndarray, str]:
    """Return the metric's key, the fit of each row's caption to its image, and a sentence that says what that is.

    Without a ``model``, that of ``siglip-fit`` is used. Each distinct photo and caption is encoded once.
    """
    from .. import encode  # slow to import

    if not (folders := image_folders(images)):
        raise InputError("`fit_model` needs the photos. Give their folder as `images`.")
    photos, options = PhotoFolders(folders), {"model": str(model)} if model else {}
    if missing := [name for name in rows["image"].unique() if not photos.files(name)]:
        raise InputError(
            f"There is no photo under {', '.join(map(str, folders))} for {len(missing):,} of the images, "
            f"such as '{missing[0]}'. Give `images` the folder that holds them, or remove their results."
        )
    if model == CLIPSCORE_MODEL:
        rows, options["normalise"] = rows.assign(caption=_CLIPSCORE_PROMPT + rows["caption"]), "false"
    feature = with_options("siglip-fit", options)
    # In float32, so that a published figure does not depend on the device.
    cosines = encode(rows, feature, images=folders, device=device, precision="float32", progress=True)[feature][:, 0]
    if model == CLIPSCORE_MODEL:
        legend = f"CLIPScore is that of Hessel et al. (2021), under {model}."
        return "clipscore", _CLIPSCORE_WEIGHT * cosines.clip(0), legend
    legend = f"Photo fit is the cosine of caption and photo under {model or 'SigLIP'}. It is not CLIPScore."
    return "photo_fit", cosines, legend
