"""Prints the licence of each library in the release binary, as those licences ask of a copy."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

FEATURES = ["--locked", "--features", "vendored-openssl"]
NOTICE = re.compile(r"(LICEN[CS]ES?|COPYING|COPYRIGHT|NOTICE)(?![a-z])", re.I)


def cargo(*args: str) -> str:
    return subprocess.check_output(["cargo", *args, *FEATURES], text=True)


def main() -> None:
    # With what they need to build, since that is how OpenSSL's source comes.
    tree = cargo("tree", "--edges", "normal,build", "--prefix", "none")
    used = set(re.findall(r"^(\S+) v(\S+)", tree, re.M))
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", host))
    print("Each library's licence and authors, and then the notices that they ship.")
    print("For one that ships none, the text of its licence is among those of the others.\n")
    users: dict[str, list[str]] = defaultdict(list)
    for package in metadata["packages"]:
        if package["source"] and (package["name"], package["version"]) in used:
            name = f"{package['name']} {package['version']}"
            authors = "".join(f"; {author}" for author in package["authors"])
            print(f"{name}: {package['license']}{authors}")
            files = Path(package["manifest_path"]).parent.rglob("*")
            for file in sorted(it for it in files if NOTICE.match(it.name) and it.is_file()):
                users[file.read_text(errors="replace").strip()].append(name)
    for text, names in users.items():
        print(f"\n\n==== {', '.join(dict.fromkeys(names))}\n\n{text}")


if __name__ == "__main__":
    main()
