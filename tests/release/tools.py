import gzip
import shutil
from pathlib import Path

FIXTURES = Path(__file__).with_name("692b614")


def unpack_fixtures(folder):
    """Copy the fixtures into `folder`, and decompress the files that are stored compressed."""
    shutil.copytree(FIXTURES, folder, dirs_exist_ok=True)
    for path in list(folder.rglob("*.gz")):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    return folder
