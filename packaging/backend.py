"""The build backend for pip: a wheel that holds the installed tree and no Python.

With `--config-settings tree=DIR` it packs that install. Otherwise it runs `make install`.
`platform=TAG` says what the install was built for, and then CC is the compiler for that.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from wheel.wheelfile import WheelFile


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = config_settings or {}
    with tempfile.TemporaryDirectory() as scratch:
        tree, contents = Path(scratch, "tree"), Path(scratch, "contents")
        if given := settings.get("tree"):
            shutil.copytree(given, tree, symlinks=True)
        else:
            subprocess.run(["make", "install", f"PREFIX={tree}"], check=True)
        for link in [path for path in tree.rglob("*") if path.is_symlink()]:
            replace_link(link)

        version = next((tree / "share/modulefiles/ferrule").iterdir()).name
        name = f"ferrule_mpi-{version}"
        tag = "py3-none-" + (settings.get("platform") or sysconfig.get_platform().replace("-", "_"))
        shutil.copytree(tree, contents / f"{name}.data/data")
        write_metadata(contents / f"{name}.dist-info", version, tag)
        path = Path(wheel_directory, f"{name}-{tag}.whl")
        with WheelFile(path, "w") as wheel:
            wheel.write_files(str(contents))
        return path.name


def replace_link(link: Path) -> None:
    """A wheel cannot hold links, and a process must not load two copies of the library."""
    target = link.resolve()
    link.unlink()
    if link.parent.name == "bin":
        shutil.copy(target, link)
    elif link.suffix == ".so":  # the name that the linker looks for
        link.write_text(f"INPUT({target.name})\n")
    else:  # an empty library that brings in the real one
        options = f"-Wl,-soname,{link.name},-rpath,$ORIGIN,--no-as-needed"
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-shared", "-nostdlib", options, "-o", link, target], check=True)


def write_metadata(folder: Path, version: str, tag: str) -> None:
    folder.mkdir()
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
    (folder / "METADATA").write_text(
        "Metadata-Version: 2.1\n"
        "Name: ferrule-mpi\n"
        f"Version: {version}\n"
        "Summary: A drop-in MPI library\n"
        "License: MIT OR Apache-2.0\n"
    )
