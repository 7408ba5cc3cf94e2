"""Makes the topology file that a test runs. Pure.

That file includes the user's, and declares stand-ins under the ids of its spouts and sinks.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._stand_ins import Feed, Recorder

#: A feed that sends the recorder one row for each time that the test waits for a checkpoint.
PROBE = "test-probe"
RECORDER = "test-recorder"

#: The longest that a topology file lets these settings of `event_time` be.
_MAX_LATENESS_MS = 3660 * 86_400_000
_MAX_AHEAD_MS = 3_660_000 * 86_400_000

Component = Mapping[str, Any]


@dataclass(frozen=True)
class Rig:
    document: dict[str, Any]
    #: The components of the user's topology, as the spec has them.
    components: dict[str, Component]
    #: The file that feeds each replaced spout, and the probe.
    feeds: dict[str, Path]
    #: The components and streams that each replaced sink reads.
    sinks: dict[str, set[tuple[str, str]]]
    #: The streams that the recorder reads, which are all but the direct ones.
    recorded: set[tuple[str, str]]


def rig(topology: Path, verdict: Mapping[str, Any], real: Collection[str], folder: Path) -> Rig:
    """`verdict` is what `validate --json` says of the user's `topology`."""
    spec = verdict["topology"]
    components = {component["id"]: component for component in spec["components"]}
    if unknown := set(real) - components.keys():
        raise ValueError(f"`real` names {sorted(unknown)}, and there are {list(components)}")
    replaceable = [it for id, it in components.items() if id not in real]
    writers = {sink["component"] for sink in verdict["sinks"]}
    spouts = [it for it in replaceable if it["role"] == "spout"]
    spouts.append({"id": PROBE, "outputs": {"default": ["probe"]}})
    sinks = [it for it in replaceable if it["id"] in writers and _is_built_in_sink(it)]
    feeds = {it["id"]: folder / f"feed-{index}" for index, it in enumerate(spouts)}

    inputs = [input for it in components.values() for input in it["inputs"]]
    direct = {_source(input) for input in inputs if input["grouping"]["type"] == "DIRECT"}
    emitted = {(id, name) for id, it in components.items() for name in [*it["outputs"], "__errors"]}
    recorded = emitted - direct
    sink_inputs = {sink["id"]: set(map(_source, sink["inputs"])) for sink in sinks}
    # A sink that is written with `streams` keeps them, and gets no second stream from one source.
    streams = [
        _stream(_source(input), sink["id"], input["grouping"])
        for sink in sinks
        for input in sink["inputs"]
    ]
    taps = [*sorted(recorded), (PROBE, "default")]
    streams += [_stream(tap, RECORDER, {"type": "GLOBAL"}) for tap in taps]
    discard = {"kind": "file", "with": {"path": "/dev/null"}}
    document = {
        "guarantee": spec["guarantee"],
        "config": {"topology.checkpoint.interval.ms": 20},
        "includes": [{"file": str(topology)}],
        "spouts": [_feed(spout, feeds[spout["id"]]) for spout in spouts],
        "bolts": [
            *({"id": sink["id"], **discard} for sink in sinks),
            {"id": RECORDER, "kind": "python", "with": {"class": _name(Recorder), "by": []}},
        ],
        "streams": streams,
    }
    return Rig(document, components, feeds, sink_inputs, recorded)


def _is_built_in_sink(bolt: Component) -> bool:
    return not bolt["outputs"] and bolt["builtin"]["kind"] not in ("python", "shell")


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _source(input: Mapping[str, Any]) -> tuple[str, str]:
    return input["component"], input["stream"]


def _stream(source: tuple[str, str], to: str, grouping: Mapping[str, Any]) -> dict[str, Any]:
    details = {"type": grouping["type"], "args": grouping.get("fields", []), "streamId": source[1]}
    return {"from": source[0], "to": to, "grouping": details}


def _feed(spout: Component, path: Path) -> dict[str, Any]:
    options = {"class": _name(Feed), "args": {"path": str(path)}}
    feed = {"id": spout["id"], "kind": "python", "with": options, "outputs": spout["outputs"]}
    if time := spout.get("event_time"):
        # Input that ends may be in any order, unless a lateness is written.
        usual = _MAX_LATENESS_MS if spout.get("order") == "finite" else None
        settings = {
            "lateness": time.get("lateness_ms", usual),
            "idle": time["idle_ms"],
            "max_ahead": time.get("max_ahead_ms") and min(time["max_ahead_ms"], _MAX_AHEAD_MS),
        }
        seconds = {key: ms / 1000 for key, ms in settings.items() if ms is not None}
        feed["event_time"] = {"field": time["field"], **seconds}
    return feed
