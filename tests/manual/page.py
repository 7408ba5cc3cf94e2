"""Reads a page of the manual, and turns its examples into one shell script. Pure.

| A block that opens with | Is |
|---|---|
| `sh`, `console` | run; of a console, the lines that start with `$` |
| `yaml` | validated as a topology |
| `LANGUAGE file=PATH` | written, for the commands after it |
| `LANGUAGE elsewhere` | for other hosts or long runs: only its commands' flags are checked |
| `text`, `json` | output or a pattern |

`<!-- given: COMMANDS -->` sets up what a page takes for granted, and `<!-- then: COMMANDS -->` must
succeed within a minute. A command whose comment says "until Ctrl-C"
is interrupted once it has printed something.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

BLOCK = re.compile(r"^```(.*?)\n(.*?)^```$|^<!-- (given|then): (.*?) -->$", re.M | re.S)

PRELUDE = """\
set -euo pipefail
until_ctrl_c() {
  rm -f .printed
  env --default-signal=INT "$@" >.printed &
  until [ -s .printed ]; do kill -0 $!; sleep 0.1; done
  kill -INT $!
  wait $! || [ $? = 130 ]
}
"""


@dataclass(frozen=True)
class Block:
    language: str
    mark: str
    text: str
    line: int


def blocks(page: str) -> Iterator[Block]:
    for found in BLOCK.finditer(page):
        info, text, comment, hidden = found.groups()
        language, _, mark = (comment or info).partition(" ")
        yield Block(language, mark, hidden or text, page.count("\n", 0, found.start()) + 1)


def prose(page: str) -> str:
    return BLOCK.sub("", page)


def steps(block: Block) -> str:
    """The shell commands that try one block."""
    if block.mark.startswith("file="):
        path = shlex.quote(block.mark.removeprefix("file="))
        return f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(block.text)} >{path}'
    match block.language, block.mark:
        case (_, "elsewhere") | ("text" | "json", ""):
            return ""
        case "then", "":
            return f"timeout 60 bash -c {shlex.quote(f'until {block.text}; do sleep 0.1; done')}"
        case "sh" | "given", "":
            return re.sub(r"^(.*#.*until Ctrl-C)", r"until_ctrl_c \1", block.text, flags=re.M)
        case "console", "":
            return "\n".join(re.findall(r"^\$ (.*)", block.text, re.M))
        case "yaml", "":
            write = f"printf %s {shlex.quote(block.text)} >.example.yaml"
            return f"{write}; storm-node validate .example.yaml --name example"
    return f"echo 'nothing checks a block of `{block.language} {block.mark}`'; false"


def script(page: str) -> str:
    """Empty if the page has nothing to try."""
    parts = [f"echo '==== line {it.line}'\n{steps(it)}\n" for it in blocks(page) if steps(it)]
    return PRELUDE + "".join(parts) if parts else ""


def commands(page: str) -> Iterator[list[str]]:
    """The words of each call of storm-node that the page shows, in blocks and in sentences."""
    shown = [it.text for it in blocks(page) if it.language in ("sh", "console", "ini")]
    for text in shown + re.findall(r"`([^`]+)`", prose(page)):
        for call in re.findall(r"(?:^|\$ |&& |bin/)storm-node ((?:\\\n|[^\n#&|>])+)", text, re.M):
            yield re.findall(r"[^\s\[\]\\]+", call.split(" -- ")[0])


def links(page: str) -> list[str]:
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
