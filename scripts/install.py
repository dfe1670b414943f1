"""`pip install ARGUMENTS` for this interpreter, done by uv from wherever pip would fetch.

uv unpacks a package once and links it into each environment, and compiles nothing ahead.
It keeps what is already installed, such as the build of torch that pip chose.
"""

import ast
import subprocess
import sys
from pathlib import Path

_PIP = (sys.executable, "-m", "pip")
_UV = (sys.executable, "-m", "uv", "pip")
_PINS = Path(__file__).parents[1] / "constraints.txt"

_SECTIONS = ("global", "install", ":env:")
"""Of pip's configuration. The later ones override."""
_UV_OPTIONS = {
    "cert": "--cert",
    "constraint": "--constraint",
    "extra-index-url": "--extra-index-url",
    "find-links": "--find-links",
    "index-url": "--index-url",
    "trusted-host": "--allow-insecure-host",
}
_ONLY_PIP_HAS = {"client-cert", "keyring-provider", "no-index", "proxy"}


def pip_settings() -> dict[str, str]:
    lines = subprocess.check_output([*_PIP, "config", "list"], text=True).splitlines()
    return {
        key.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in _SECTIONS
        for key, _, value in (line.partition("=") for line in lines)
        if key.startswith(f"{section}.")
    }


def uv_options(settings: dict[str, str]) -> list[str]:
    given = [
        f"{option}={value}"
        for name, option in _UV_OPTIONS.items()
        for value in settings.get(name, "").split()
    ]
    # Like pip, it then takes the best version from any index.
    return [*given, "--index-strategy=unsafe-best-match", f"--python={sys.executable}"]


def succeeds(*command: str) -> bool:
    return subprocess.run(command).returncode == 0


def install(arguments: list[str]) -> bool:
    settings = pip_settings()
    if not _ONLY_PIP_HAS & settings.keys():
        has_uv = succeeds(*_PIP, "install", "--quiet", f"--constraint={_PINS}", "uv")
        if has_uv and succeeds(*_UV, "install", *uv_options(settings), *arguments):
            return True
        print("uv could not install them, so pip will try", file=sys.stderr)
    return succeeds(*_PIP, "install", "--no-compile", *arguments)


if __name__ == "__main__":
    sys.exit(not install(sys.argv[1:]))
