"""Files that appear whole or not at all, on any pyarrow filesystem."""

import io
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyarrow import fs

CHUNK = 2**23
READS_AT_ONCE = 16
# By default S3 gets 1 s to connect and 3 s to go on, which a busy link exceeds.
S3_TIMEOUTS = {"connect_timeout": 20, "request_timeout": 120}


def write_local(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Files:
    """Names are relative to `root`, a folder or a URI such as s3://bucket/prefix."""

    def __init__(self, root: str) -> None:
        self.root = root
        if "://" in root:
            self.filesystem, self._base = fs.FileSystem.from_uri(root)
        else:
            self.filesystem, self._base = fs.LocalFileSystem(), root
        if self.filesystem.type_name == "s3":  # an address cannot say these
            _, (options,) = self.filesystem.__reduce__()
            self.filesystem = fs.S3FileSystem(**options | S3_TIMEOUTS)
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)

    def path(self, name: str) -> str:
        return f"{self._base}/{name}"

    def exists(self, name: str) -> bool:
        return self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound

    def size(self, name: str) -> int | None:
        return self.filesystem.get_file_info(self.path(name)).size

    def names(self, folder: str, suffix: str) -> list[str]:
        return [f"{folder}/{name}" for name in self.sizes(folder) if name.endswith(suffix)]

    def sizes(self, folder: str, recursive: bool = False) -> dict[str, int]:
        """The files in a folder, sorted by name."""
        path = self.path(folder).rstrip("/")
        selector = fs.FileSelector(path, True, recursive)
        found = self.filesystem.get_file_info(selector)
        if not found and self._appears(folder):
            found = self.filesystem.get_file_info(selector)
        return dict(sorted((i.path[len(path) + 1 :], i.size) for i in found if i.is_file))

    def read(self, name: str) -> bytes:
        if self.is_local:  # a study has many small files, which pyarrow opens slowly
            with suppress(FileNotFoundError), io.FileIO(self.path(name)) as own:
                return own.readall()
        with self._reader(name) as file:
            return file.readall()

    def write(self, name: str, data: bytes) -> None:
        if self.is_local:
            write_local(Path(self.path(name)), data)
        else:  # an object store shows an object only once it is complete
            with self._writer(self.path(name)) as file:
                file.write(data)

    def upload(self, content: Mapping[str, Path], folder: str) -> None:
        for name, source in content.items():
            target = self.path(f"{folder}/{name}")
            if self.is_local:
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                with shutil.copyfile(source, Path(target)).open("rb") as copied:
                    os.fsync(copied.fileno())
            else:
                with source.open("rb") as file, self._writer(target) as stored:
                    shutil.copyfileobj(file, stored, CHUNK)

    def download(self, folder: str, target: Path) -> None:
        for name in self.sizes(folder, recursive=True):
            self.fetch(f"{folder}/{name}", target / name)

    def fetch(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._reader(name) as stored, target.open("wb") as file:
            shutil.copyfileobj(stored, file, CHUNK)

    def read_all(self, names: Sequence[str]) -> list[bytes]:
        """Side by side from an object store, where each read waits for a reply."""
        if self.is_local or len(names) < 2:
            return [self.read(name) for name in names]
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            return list(pool.map(self.read, names))

    def as_local(self, folder: str, scratch: Path) -> Path:
        """The folder itself, or a copy of it in `scratch`."""
        if self.is_local:
            return Path(self.path(folder))
        self.download(folder, scratch)
        return scratch

    def remove(self, name: str) -> None:
        kind = self.filesystem.get_file_info(self.path(name)).type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path(name))
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path(name))

    def _appears(self, name: str) -> bool:
        """Whether it is there after all. NFS remembers for up to a minute that a name was missing,
        whatever other nodes write, unless the folder above it is opened."""
        if not self.is_local:
            return False
        place = self._base
        try:
            for part in name.split("/"):
                os.close(os.open(place, os.O_RDONLY))
                place = f"{place}/{part}"
        except OSError:
            return False
        return os.access(place, os.F_OK)

    def _reader(self, name: str) -> Any:
        try:
            return self.filesystem.open_input_stream(self.path(name), compression=None)
        except FileNotFoundError:
            if not self._appears(name):
                raise
        return self.filesystem.open_input_stream(self.path(name), compression=None)

    def _writer(self, path: str) -> Any:
        return self.filesystem.open_output_stream(path, compression=None)
