import io
import struct
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.factories.sources import write_zip
from vlmprep import UsageError
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.media.blob import open_file, read_all
from vlmprep.sources.archives.spill import Spill
from vlmprep.sources.archives.zips import ZipArchive

FILES = st.dictionaries(
    st.from_regex(r"([a-cé]{1,3}/){0,2}[a-cü]{1,4}\.jpg", fullmatch=True),
    st.binary(max_size=300),
    min_size=1,
    max_size=8,
)


def read(archive, name):
    spill = Spill(lambda: archive.path.with_suffix(".spill"))
    return read_all(archive.read(archive.find(name), spill, Reason.BROKEN_IMAGE))


@given(
    FILES,
    st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]),
    st.booleans(),
    st.binary(max_size=9),
)
def test_members_read_as_zipfile_wrote_them(tmp_path_factory, files, compression, zip64, stub):
    buffer, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "property.zip"
    with pytest.MonkeyPatch.context() as patch:
        if zip64:  # Low limits make zipfile write every Zip64 record and field.
            patch.setattr(zipfile, "ZIP64_LIMIT", 20)
            patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
        with zipfile.ZipFile(buffer, "w", compression) as archive:
            archive.comment = b"a comment"
            for name, data in files.items():
                with archive.open(name, "w", force_zip64=zip64) as member:
                    member.write(data)
    path.write_bytes(stub + buffer.getvalue())
    archive = ZipArchive(path, open_file)
    assert {name: read(archive, name) for name in files} == files
    assert archive.find("absent.jpg") is None


@given(
    st.integers(0, 10**6), st.integers(1, 255), st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
)
def test_a_damaged_byte_never_gives_wrong_data(tmp_path_factory, place, change, compression):
    path, files = (
        tmp_path_factory.getbasetemp() / "damaged.zip",
        {"first.jpg": b"abc" * 9, "other.jpg": b"xyz"},
    )
    write_zip(path, files, compression)
    data = bytearray(path.read_bytes())
    data[place % len(data)] ^= change
    path.write_bytes(data)
    try:
        archive = ZipArchive(path, open_file)
        found = {name: read(archive, name) for name in files if archive.find(name)}
    except (BadRow, UsageError) as refusal:
        assert "damaged.zip" in str(refusal)
    else:
        assert found.items() <= files.items()


def test_a_cut_zip_is_named(tmp_path):
    write_zip(path := tmp_path / "a.zip", {"a.jpg": b"abc"})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UsageError, match=r"a\.zip is not a readable zip.*cut short"):
        ZipArchive(path, open_file)


def test_a_spanned_zip_is_refused_with_the_command_that_joins_it(tmp_path):
    write_zip(path := tmp_path / "my images.zip", {"a.jpg": b"abc"})
    data = path.read_bytes()
    path.write_bytes(data[:-18] + struct.pack("<HH", 1, 1) + data[-14:])
    with pytest.raises(UsageError, match=r"zip -s 0 '.*my images\.zip' --out"):
        ZipArchive(path, open_file)
