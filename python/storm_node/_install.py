"""Installs a topology's `requirements.txt`, once on each machine.

Packages go to a folder of the cache, which is named by the hash of the interpreter's version, the
file, and the wheels and sources that the file names. A process that uses a folder holds a shared
lock on its marker, so that it is not dropped meanwhile.
"""

import fcntl
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path

REQUIREMENTS = Path("requirements.txt")

_MARKER = ".installed"
# How many folders of packages the cache keeps, beside those that are in use.
_MAX_KEPT = 8
_SOURCE_SUFFIXES = (".whl", ".gz", ".zip", ".py", ".toml", ".cfg", ".c", ".h", ".pyx")


class InstallError(Exception):
    pass


def _named_files(requirements: Path, seen: set[Path]) -> Iterator[Path]:
    """Gives a requirements file, and the local files on which its outcome depends."""
    seen.add(requirements.resolve())
    yield requirements
    for line in requirements.read_text(errors="replace").splitlines():
        for word in line.partition("#")[0].replace("=", " ").split():
            path = requirements.parent / word.removeprefix("file:").partition("[")[0]
            if os.path.isdir(path):
                yield from _sources_in(path)
            elif os.path.isfile(path) and path.suffix != ".txt":
                yield path
            elif os.path.isfile(path) and path.resolve() not in seen:
                yield from _named_files(path, seen)


def _sources_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        # pip leaves these behind when it builds.
        folders[:] = sorted(it for it in folders if it != "build" and not it.endswith(".egg-info"))
        yield from (Path(parent, it) for it in sorted(files) if it.endswith(_SOURCE_SUFFIXES))


def _folder(cache: Path) -> Path:
    import hashlib

    digest = hashlib.sha256(f"{sys.version} {os.uname().machine}".encode())
    for path in _named_files(REQUIREMENTS, set()):
        digest.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return cache / digest.hexdigest()[:32]


def _use(folder: Path) -> bool:
    """Locks a folder for the life of this process, if it is there."""
    try:
        marker = os.open(folder / _MARKER, os.O_RDONLY)
        fcntl.flock(marker, fcntl.LOCK_SH)
        os.utime(folder / _MARKER)
    except FileNotFoundError:
        return False
    return True


def find(cache: Path) -> Path | None:
    """Gives the folder of the packages, if they are installed."""
    folder = _folder(cache)
    return folder if _use(folder) else None


def install(cache: Path) -> Path:
    """Gives the folder of the packages, after installing them if need be."""
    folder = _folder(cache)
    if _use(folder):
        return folder
    import shutil

    cache.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _use(folder):
            shutil.rmtree(folder, ignore_errors=True)
            _run_pip(folder)
            folder.mkdir(exist_ok=True)
            # After a power cut, the marker must not stand for files that are short.
            os.sync()
            (folder / _MARKER).touch()
            _use(folder)
            _drop_least_used(cache)
    return folder


def _run_pip(target: Path) -> None:
    import subprocess

    print(f"installing {REQUIREMENTS}", file=sys.stderr, flush=True)
    options = ["--disable-pip-version-check", "--no-input", "--target", str(target)]
    command = [sys.executable, *_pip(), "install", *options, "-r", str(REQUIREMENTS)]
    status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
    if status != 0:
        raise InstallError(f"pip cannot install {REQUIREMENTS}")


def _pip() -> list[str]:
    from importlib.util import find_spec

    if find_spec("pip"):
        return ["-m", "pip"]
    # An interpreter without pip has it as a wheel, which can be run as it is.
    ensurepip = find_spec("ensurepip")
    bundled = [Path(ensurepip.origin).parent / "_bundled"] if ensurepip and ensurepip.origin else []
    for folder in [*bundled, Path("/usr/share/python-wheels")]:
        for wheel in sorted(folder.glob("pip-*.whl")):
            return [str(wheel / "pip")]
    raise InstallError(f"{sys.executable} has no pip, which {REQUIREMENTS} needs: install that")


def _drop_least_used(cache: Path) -> None:
    import shutil
    from contextlib import suppress

    with suppress(FileNotFoundError):
        markers = sorted(cache.glob(f"*/{_MARKER}"), key=os.path.getmtime)
        for marker in markers[:-_MAX_KEPT]:
            with suppress(BlockingIOError), open(marker) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                marker.unlink()
                shutil.rmtree(marker.parent, ignore_errors=True)


def add_to_path(folder: Path) -> None:
    """Puts installed packages ahead of the interpreter's own."""
    sys.path.insert(0, str(folder))
    site.addsitedir(str(folder))
