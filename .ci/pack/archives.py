"""Archives that hold nothing of the machine, the user or the moment that made them."""

import gzip
import io
import stat
import tarfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import PurePosixPath


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644


Tree = dict[str, File]


def program(content: bytes) -> File:
    return File(content, 0o755)


def plain_files(contents: dict[str, bytes]) -> Tree:
    return {name: File(content) for name, content in contents.items()}


def under(folder: str, tree: Tree) -> Tree:
    return {f"{folder}/{path}": file for path, file in tree.items()}


def tar(tree: Tree, seconds: int, *, with_folders: bool = True) -> bytes:
    folders = {str(parent) for path in tree for parent in PurePosixPath(path).parents[:-1]} if with_folders else set()
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for path in sorted(folders | tree.keys()):
            entry = tarfile.TarInfo(path)
            entry.mtime = seconds
            if path in folders:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(entry)
            else:
                entry.size, entry.mode = len(tree[path].content), tree[path].mode
                archive.addfile(entry, io.BytesIO(tree[path].content))
    return output.getvalue()


def compress(content: bytes) -> bytes:
    return gzip.compress(content, mtime=0)


def zip_in_order(tree: Tree, seconds: int) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for path, file in tree.items():
            entry = zipfile.ZipInfo(path, time.gmtime(seconds)[:6])
            entry.external_attr = (stat.S_IFREG | file.mode) << 16
            archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED)
    return output.getvalue()
