"""The published image sets: their files, checksums and mirrors, and finding them in a folder."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.data import images


class File(NamedTuple):
    name: str
    checksum: str  # of the unpacked content, since copies get compressed again
    points: int
    splits: tuple[str, ...]  # of the arrays in it
    content: str = "images"


class Published(NamedTuple):
    files: tuple[File, ...]
    mirrors: tuple[str, ...]
    read: Callable[[bytes], list[Array]]
    folders: tuple[str, ...]  # where loaders put it
    labels: tuple[File, ...] = ()

    def wanted(self, labels: bool) -> tuple[File, ...]:
        return self.files + self.labels * labels


def _idx(checksums: tuple[str, ...], mirrors: tuple[str, ...], *folders: str) -> Published:
    files = (
        File("train-images-idx3-ubyte.gz", checksums[0], 60_000, ("train",)),
        File("t10k-images-idx3-ubyte.gz", checksums[1], 10_000, ("test",)),
    )
    labels = (
        File("train-labels-idx1-ubyte.gz", checksums[2], 60_000, ("train",), "labels"),
        File("t10k-labels-idx1-ubyte.gz", checksums[3], 10_000, ("test",), "labels"),
    )
    return Published(files, mirrors, lambda data: [images.idx_images(data)], folders, labels)


PUBLISHED = {
    "mnist": _idx(
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        "mnist",
    ),
    "fashion-mnist": _idx(
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        "fashionmnist",
        "fashion",
    ),
    # Burda et al. train on its validation images too. `validation: 10000` holds just those out.
    "mnist-fixed": Published(
        (
            File(
                "binarized_mnist_train.amat",
                "ad693b29f94c14277b095f5238ddefbbdaaae0939789dd2f4f0205278cee3e4d",
                50_000,
                ("train",),
            ),
            File(
                "binarized_mnist_valid.amat",
                "1de3d397c40fe8eeb33dafd4099a1f665ec01e96d9be234aaeeac8a34930e2e2",
                10_000,
                ("train",),
            ),
            File(
                "binarized_mnist_test.amat",
                "e6687bfea3f820c174f33b7865140b2a2dd2930ef786f35d45795fc193b5ab2c",
                10_000,
                ("test",),
            ),
        ),
        (
            "http://www.cs.toronto.edu/~larocheh/public/datasets/binarized_mnist/",
            "https://github.com/mingzhang-yin/ARM-gradient/raw/"
            "bac893cfcec486bbd00b755b12cf8402053b0e84/",
        ),
        lambda data: [images.amat_images(data)],
        ("mnistfixed", "binarizedmnist", "binarymnist", "mnist"),
    ),
    "omniglot": Published(
        (
            File(
                "chardata.mat",
                "git:016a3536ffe5e1d38e42563a18d7a78bfaf643ec",
                24_345,
                ("train", "test"),
            ),
        ),
        ("https://github.com/yburda/iwae/raw/master/datasets/OMNIGLOT/",),
        images.omniglot_images,
        ("omniglot",),
    ),
}


def checksum(file: File, data: bytes) -> str:
    """Of the same kind as the file's: SHA-256, or git's blob hash where none is published."""
    if file.checksum.startswith("git:"):
        return "git:" + hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    return hashlib.sha256(data).hexdigest()


def read_file(name: str, file: File, path: Path) -> tuple[list[Array], str]:
    """The arrays and the checksum. A file with another number of images is the user's subset."""
    data = images.content(path)
    found = checksum(file, data)
    for other, published in PUBLISHED.items():
        for known in published.wanted(labels=True):
            if found == known.checksum != file.checksum:
                raise UserError(f"is {other}'s {known.name}, not {name}'s {file.name}")
    arrays = PUBLISHED[name].read(data) if file.content == "images" else [images.idx_labels(data)]
    if not len(arrays[0]):
        raise UserError(f"holds no {file.content}")
    if len(arrays[0]) == file.points and found != file.checksum:
        raise UserError(
            f"is damaged, or is not {name}: its content's checksum is {found}, "
            f"and the published one is {file.checksum}"
        )
    return arrays, found


def locate(name: str, folder: Path, labels: bool = False) -> list[Path]:
    """Each of the set's files: in `folder`, or under it where the usual loaders leave them."""
    published = PUBLISHED[name]
    if folder.is_file() and len(published.files) == 1:
        return [folder]
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "doesn't exist"
        raise UserError(f"{folder} {problem}. Give the folder that holds {published.files[0].name}")

    def inside(places: list[Path], *names: str) -> list[Path]:
        entries = (entry for place in places if place.is_dir() for entry in sorted(place.iterdir()))
        return [entry for entry in entries if _plain(entry.name) in map(_plain, names)]

    places = [*inside([folder], *published.folders), folder]
    places += inside(places, "raw")
    paths = []
    for file in published.wanted(labels):
        found = inside(places, file.name)
        # Some unpackers put each file in a folder of the same name.
        files = [path for path in found + inside(found, file.name) if path.is_file()]
        if not files:
            raise UserError(f"{folder} has no {file.name.removesuffix('.gz')}, gzipped or not")
        paths.append(files[0])
    return paths


def _plain(name: str) -> str:
    return re.sub(r"\.gz$|[-_. ]", "", name.lower())
