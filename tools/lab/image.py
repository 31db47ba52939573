"""The agent's image, built from the Dockerfile.

Building takes minutes, so it is repeated only when the Dockerfile or the dependencies change.
Source that changed since then goes on top, as one small layer.
"""

import io
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from . import oci, tree
from .disk import SUITE, bootstrap_debian
from .host import CACHE, REPO, digest, locked, run, stale
from .tools import require

REPOSITORY = "lab.local/cgwatch"
BASE = f"docker.io/library/debian:{SUITE}-slim"
ARCHIVE = CACHE / "cgwatch-image.tar"
BUILT_FROM = CACHE / "cgwatch-image.source"
PACKAGE_DIRECTORY = f"opt/cgwatch/lib/python{tree.PYTHON_VERSION}/site-packages/cgwatch"


def buildah(*arguments):
    """With a store of our own, so that the stand-in never replaces the user's real base image."""
    store = (f"--root={CACHE / 'buildah'}", f"--runroot={CACHE / 'buildah-run'}", "--storage-driver=vfs")
    return run("buildah", *store, *arguments, timeout=3600).stdout.strip()


def _make_base():
    """A stand-in for the official image, made the way that it is, so that no registry is needed."""
    with tempfile.TemporaryDirectory() as directory:
        bootstrap_debian(f"{directory}/base.tar", "--variant=minbase", "--dpkgopt=path-exclude=/usr/share/man/*")
        container = buildah("from", "scratch")
        buildah("add", container, f"{directory}/base.tar", "/")
    buildah("config", "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    if certificates := os.environ.get("PIP_CERT"):
        buildah("copy", container, certificates, "/etc/pip-authorities.crt")
        buildah("config", "--env=PIP_CERT=/etc/pip-authorities.crt", container)
    buildah("commit", "--rm", container, BASE)


def _key():
    return digest(REPO / "Dockerfile", *tree.project()["dependencies"])


def build(*, afresh=False):
    require("buildah")
    with stale("base-image", BASE) as needed:
        if needed:
            shutil.rmtree(CACHE / "buildah", ignore_errors=True)
            _make_base()
    with stale("image", _key()) as needed:
        if needed or afresh:
            BUILT_FROM.write_text(tree.source_digest())
            buildah("build", "--isolation=chroot", "--pull-never", f"--tag={REPOSITORY}", REPO)
            ARCHIVE.unlink(missing_ok=True)
            buildah("push", REPOSITORY, f"docker-archive:{ARCHIVE}")
            buildah("rmi", REPOSITORY)


def _source_layer():
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(tree.stage_source() / "cgwatch", PACKAGE_DIRECTORY)
        # Hides the older package below it.
        oci.tar_member(archive, str(Path(PACKAGE_DIRECTORY, ".wh..wh..opq")))
    return layer.getvalue()


def load(node):
    """Give the node an image of the working tree, and return the chart's `image` value for it."""
    build()
    source = tree.source_digest()

    def make():
        with locked("image"):
            image = oci.Image.read(ARCHIVE)
        return image if BUILT_FROM.read_text() == source else image.with_layer(_source_layer())

    tag = digest(_key(), source, ARCHIVE.stat().st_mtime)
    oci.load(node, f"{REPOSITORY}:{tag}", make)
    return {"repository": REPOSITORY, "tag": tag, "pullPolicy": "Never"}


def load_release(node, source):
    """Like `load`, for an older source tree, which is built with its own Dockerfile."""
    tag = digest(*sorted(path for path in (source / "agent").rglob("*.py")))
    archive = CACHE / f"release-{tag}.tar"
    build()
    with stale("release-image", tag) as needed:
        if needed:
            buildah("build", "--isolation=chroot", "--pull-never", f"--tag={REPOSITORY}:{tag}", source)
            archive.unlink(missing_ok=True)
            buildah("push", f"{REPOSITORY}:{tag}", f"docker-archive:{archive}")
            buildah("rmi", f"{REPOSITORY}:{tag}")
    if node is not None:
        oci.load(node, f"{REPOSITORY}:{tag}", lambda: oci.Image.read(archive))
    return {"repository": REPOSITORY, "tag": tag, "pullPolicy": "Never"}
