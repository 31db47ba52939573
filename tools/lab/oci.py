"""Container images as a configuration and uncompressed layers, loaded straight into containerd."""

import hashlib
import io
import json
import tarfile
import tempfile
from dataclasses import dataclass

from .host import locked

MEDIA_TYPE = "application/vnd.oci.image."
CONTENT_STORE = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256"


@dataclass(frozen=True)
class Image:
    config: dict
    layers: tuple[bytes, ...]

    @classmethod
    def read(cls, docker_archive):
        with tarfile.open(docker_archive) as archive:
            (manifest,) = json.load(archive.extractfile("manifest.json"))
            config = json.load(archive.extractfile(manifest["Config"]))
            layers = tuple(archive.extractfile(name).read() for name in manifest["Layers"])
        return cls(config["config"], layers)

    def with_layer(self, layer):
        return Image(self.config, (*self.layers, layer))


def tar_member(archive, name, content=b"", **attributes):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    for attribute, value in attributes.items():
        setattr(member, attribute, value)
    archive.addfile(member, io.BytesIO(content))


def load(node, name, make_image):
    """Unless the node has this name, send it the layers that it lacks."""
    with locked("images"):
        if name in node.sh("ctr -n k8s.io images list -q").split():
            return
        present = node.sh(f"ls {CONTENT_STORE}", check=False).split()
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                _write_layout(archive, name, make_image(), present)
            file.seek(0)
            node.sh("ctr -n k8s.io images import -", stdin=file, timeout=1800)


def _write_layout(archive, name, image, present):
    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        checksum = hashlib.sha256(content).hexdigest()
        if checksum not in present:
            tar_member(archive, f"blobs/sha256/{checksum}", content)
        return {
            "mediaType": MEDIA_TYPE + kind,
            "digest": f"sha256:{checksum}",
            "size": len(content),
        }

    layers = [blob("layer.v1.tar", layer) for layer in image.layers]
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
    config = {"os": "linux", "architecture": "amd64", "config": image.config, "rootfs": rootfs}
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", config), "layers": layers}
    entry = blob("manifest.v1+json", manifest) | {"annotations": {"io.containerd.image.name": name}}
    tar_member(archive, "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
    tar_member(archive, "index.json", json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
