"""Builds and runs images with buildah, which needs neither an engine nor a registry."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from scripts.install import pip_settings
from tests.deploy.tools import output_of, tool
from tests.support.needs import missing

_ISOLATED = "--isolation=chroot"
_CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
_PIP_SOURCES = ("index-url", "extra-index-url", "find-links")


class Store:
    """Images and containers in a folder of their own, apart from the user's."""

    def __init__(self, folder):
        if os.geteuid():
            missing("debootstrap needs root")
        self._folder = folder
        self._buildah = (
            tool("buildah"),
            f"--root={folder / 'images'}",
            f"--runroot={folder / 'state'}",
        )
        # The Dockerfiles' cache mounts go here too.
        self.environment = os.environ | {"TMPDIR": str(folder)}

    def __call__(self, *arguments):
        return output_of(*self._buildah, *arguments, **self.environment).strip()

    def close(self):
        self("rm", "--all")
        shutil.rmtree(self._folder)

    def stand_in_base(self):
        """Like `python:slim`, it is a minimal Debian with pip in /usr/local, and has no compiler.

        It fetches from where this machine does, and trusts the same authorities.
        """
        container = self("from", "scratch")
        root = Path(self("mount", container))
        packages = "--include=ca-certificates,python3-venv"
        # It mounts /proc and /sys in the root. They must not outlast it, even if it is killed.
        debootstrap = ("unshare", "--mount", tool("debootstrap"), "--variant=minbase")
        output_of(*debootstrap, packages, *_debian_source(root))
        output_of("chroot", root, "python3", "-m", "venv", "/usr/local")
        shutil.copyfile(ssl.get_default_verify_paths().cafile, root / _CERTIFICATES)
        kept = (*_PIP_SOURCES, "trusted-host", "proxy")
        settings = {name: value for name, value in pip_settings().items() if name in kept}
        lines = [f"{name} = {value}" for name, value in settings.items()]
        (root / "etc/pip.conf").write_text("\n".join(["[global]", *lines, ""]))
        variables = [
            "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
            f"PIP_CERT=/{_CERTIFICATES}",
            f"SSL_CERT_FILE=/{_CERTIFICATES}",
        ]
        self("config", *(f"--env={each}" for each in variables), container)
        return self("commit", "--quiet", "--rm", container)

    def build(self, context, dockerfile, **arguments):
        """The image's id."""
        written = self._folder / "id"
        self(
            "build",
            _ISOLATED,
            "--pull-never",
            f"--iidfile={written}",
            f"--file={Path(context, dockerfile)}",
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            *(f"--volume={folder}:{folder}:ro" for folder in _local_pip_sources()),
            context,
        )
        return written.read_text()

    def container(self, image, **addresses):
        hosts = (f"--add-host={name}:{address}" for name, address in addresses.items())
        return Container(self, self("from", "--pull-never", *hosts, image))

    def run_command(self, *arguments):
        return [*self._buildah, "run", _ISOLATED, *arguments]


class Container:
    """Its commands run as the image's user, with the image's variables."""

    def __init__(self, store, name):
        self._store, self._name = store, name
        self.root = Path(store("mount", name))
        self.config = json.loads(store("inspect", name))["OCIv1"]["config"]
        self._options = []

    def set(self, variables):
        self._options += [f"--env={name}={value}" for name, value in variables.items()]

    def attach(self, volume, target):
        """As under Docker, a new volume starts as a copy of the image's folder, owner included."""
        if not volume.exists():
            subprocess.run(["cp", "--archive", f"{self.root}{target}", volume], check=True)
        self._options.append(f"--volume={volume}:{target}")

    def command(self, *words):
        return self._store.run_command(*self._options, self._name, "--", *words)


def _debian_source(root):
    """debootstrap's arguments for the release and the mirror that apt uses here."""
    wanted = ("Label: Debian", "Component: main", "Identifier: Packages")
    found = output_of("apt-get", "indextargets", "--format=$(CODENAME) $(REPO_URI)", *wanted)
    for release, mirror in map(str.split, found.splitlines()):
        if "-" not in release:  # As in bookworm-updates, which is not a whole system.
            return release, root, mirror
    return missing("apt knows no Debian mirror; run `apt-get update`")


def _local_pip_sources():
    """An index on disk may link to files beside it, so its parent is taken."""
    settings = pip_settings()
    folders = {
        Path(url.path) if name == "find-links" else Path(url.path).parent
        for name in _PIP_SOURCES
        for url in map(urlsplit, settings.get(name, "").split())
        if url.scheme in ("", "file")
    }
    return sorted(folder for folder in folders if folder.is_dir())
