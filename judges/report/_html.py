"""Filling this folder's templates, and the photos in them. It needs no Matplotlib, which is slow to import."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.urls import Location
from embedstore.photos._photos import PhotoFolders, find_photo, quiet_decoding, thumbnail

THUMBNAIL = 280  # pixels


def write_page(template: str, path: Location, **values: object) -> None:
    """Fill one of this folder's templates, in which all text is escaped, and write the page whole or not at all."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template(template).render(values)
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def photo_url(name: str, folders: PhotoFolders) -> str | None:
    """Return a thumbnail's data URL, or None for a missing or unreadable photo, which is no reason to lose a page."""
    try:
        if (photo := find_photo(name, folders)) is None:
            return None
        with quiet_decoding():
            image = thumbnail(photo, THUMBNAIL)
    except (InputError, OSError):
        return None
    data = io.BytesIO()
    image.save(data, "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
