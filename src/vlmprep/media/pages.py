"""A TIFF with several pages is a document, and each page is a picture."""

from PIL import ImageSequence

from vlmprep.core.limits import MAX_MEDIA_PER_ROW
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.media.image_repair import as_shown, encoded_picture
from vlmprep.media.images import opened

_SUBFILE_TYPE = 254
_SMALLER_COPY_OR_MASK = 0b101


def pages_of(data: bytes) -> list[bytes]:
    """Any other image is its own one page. Raises BadRow."""
    if not data.startswith((b"II", b"MM")):
        return [data]
    with opened(data) as image:
        if (count := getattr(image, "n_frames", 1)) == 1:
            return [data]
        if count > MAX_MEDIA_PER_ROW:
            raise BadRow(Reason.OVER_LIMIT, f"it has more than {MAX_MEDIA_PER_ROW:,} pages")
        pages = [
            encoded_picture(as_shown(page, data).copy(), lossless=True).data
            for page in ImageSequence.Iterator(image)
            if not page.getexif().get(_SUBFILE_TYPE, 0) & _SMALLER_COPY_OR_MASK
        ]
    return pages if len(pages) > 1 else [data]
