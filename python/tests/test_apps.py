"""Topologies in Python, as `storm-node` reads and runs them."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import Project
from storm_node._app.shipping import LocalModules

START = """\
import storm_node as sn
app = sn.App("job")
numbers = app.spout("numbers", "generator", count=2)
"""


def test_an_app_gives_the_spec_that_its_yaml_gives(project: Project) -> None:
    project.write(
        "resources/rules.py",
        """
        import storm_node as sn

        class Spend(sn.Bolt):
            total = sn.State(int)

            def __init__(self, rate, tags): ...

            def process(self, row): ...
        """,
    )
    project.write(
        "app.py",
        """
        from datetime import timedelta
        from pathlib import Path
        import storm_node as sn
        from rules import Spend

        print("this must not spoil the JSON")
        app = sn.App("shop", guarantee="exactly-once", config={"topology.workers": "${workers}"})
        orders = app.spout(
            "orders", "generator", records="orders", event_time={"field": "at", "lateness": "1m"}
        )
        big = orders.bolt("big", "filter", when="amount > 10", parallelism=2, tasks=4)
        pairs = app.bolt("pairs", "join", input=[orders, "big"], left=big, by="order_id", size="1m")
        minutes = big.bolt(
            "minutes", "window", by=("seller",), time="at", size="1m", aggregates={"n": "count"}
        )
        spend = orders.bolt(
            "spend", Spend, by="seller", outputs={"default": ["total"], "odd": ["seller"]},
            args={"rate": 0.5, "tags": ["007", True]}, placement={"zone": "a"}, lateness=None,
        )
        spend.stream("odd").bolt("odd", "count", by="seller", parallelism=2)
        pairs.grouped("fields", "seller").bolt("all", "log", config={"topology.debug": True})
        minutes.bolt("hook", "webhook", url=sn.env("HOOK"), headers={"key": sn.secret("KEY")})
        app.bolt("refused", "file", input=[app.errors, minutes.late], path=Path("refused.jsonl"))
        """,
    )
    project.write(
        "topology.yaml",
        """
        name: shop
        guarantee: exactly-once
        config: { topology.workers: "${workers}" }
        spouts:
          - id: orders
            kind: generator
            with: { records: orders }
            event_time: { field: at, lateness: 1m }
        bolts:
          - { id: big, kind: filter, input: orders, parallelism: 2, numTasks: 4,
              with: { when: amount > 10 } }
          - { id: pairs, kind: join, input: [orders, big],
              with: { left: big, by: order_id, size: 1m } }
          - { id: minutes, kind: window, input: big,
              with: { by: [seller], time: at, size: 1m, aggregates: { n: count } } }
          - { id: spend, kind: python, input: orders, placement: { zone: a },
              outputs: { default: [total], odd: [seller] },
              with: { class: rules.Spend, by: seller, args: { rate: 0.5, tags: ["007", true] } } }
          - { id: odd, kind: count, parallelism: 2, with: { by: seller } }
          - { id: all, kind: log, config: { topology.debug: true } }
          - { id: hook, kind: webhook, input: minutes,
              with: { url: "${ENV-HOOK}", headers: { key: "${secret:KEY}" } } }
          - { id: refused, kind: file, input: [__errors, { from: minutes, streamId: __late }],
              with: { path: refused.jsonl } }
        streams:
          - { from: spend, to: odd, grouping: { type: FIELDS, args: [seller], streamId: odd } }
          - { from: pairs, to: all, grouping: { type: FIELDS, args: [seller] } }
        """,
    )
    project.write("job.properties", "workers=3")
    from_python = project.verdict("app.py", "-f", "job.properties", HOOK="http://127.0.0.1:1")
    from_yaml = project.verdict(
        "topology.yaml", "-e", "-f", "job.properties", HOOK="http://127.0.0.1:1"
    )
    assert from_python["valid"], from_python["problems"]
    assert from_python["topology"] == from_yaml["topology"]


@pytest.mark.parametrize(
    ("source", "line", "said"),
    [
        ('numbers.bolt("b", "filtre")', 4, "did you mean `filter`"),
        ('numbers.bolt("b", "filter")', 4, "add `when=...`"),
        ('numbers.bolt("b", "filter", when=lambda row: True)', 4, "built-ins run no Python"),
        ('numbers.bolt("b", "count", by={"n"})', 4, "a set, which has no order"),
        ('numbers.bolt("b", dict)', 4, "which is no Bolt"),
        ('numbers.stream("odd").bolt("b", "log")', 4, "`odd`"),
        ('numbers.bolt("b", "log", parallelism=sn.env("NOT_SET"))', 4, "NOT_SET"),
        (
            "def make():\n class B(sn.Bolt): ...\n return B\nnumbers.bolt('b', make())",
            7,
            "top level",
        ),
        ("class B(sn.Bolt): ...\nnumbers.bolt('b', B)", 5, "must define either `process`"),
        ("def f():\n    return 1 / 0\nf()", 5, "ZeroDivisionError"),
        ("import nowhere", 4, "No module named 'nowhere'"),
        ("x = (1,\ny = ]", 5, "SyntaxError"),
        ("raise SystemExit(0)", 4, "SystemExit"),
        ("del app", 1, "no App among its globals"),
    ],
)
def test_a_mistake_names_its_line(project: Project, source: str, line: int, said: str) -> None:
    project.write("app.py", START + source)
    done = project.cli("validate", "app.py")
    assert done.returncode == 2
    assert f"--> app.py:{line}:" in done.stderr
    assert said in done.stderr


def test_a_mistake_in_a_helper_is_marked_where_it_was_written(project: Project) -> None:
    project.write("app.py", START + "import parts\nparts.add(numbers)")
    project.write(
        "parts.py",
        """
        def add(numbers):
            numbers.bolt(
                "größe", "count", evry="1s", by=["n"]
            ).bolt("b", "log")
        """,
    )
    (problem,) = project.verdict("app.py")["problems"]
    assert (problem["file"], problem["suggestion"]) == ("parts.py", "did you mean `every`?")
    # Python 3.10 knows only the line of a call.
    if sys.version_info >= (3, 11):
        assert (problem["line"], problem["column"]) == (3, 27)


def test_classes_come_from_the_app_its_neighbours_and_its_requirements(project: Project) -> None:
    project.write("job/resources/requirements.txt", "--no-index\n./factor-1-py3-none-any.whl")
    with zipfile.ZipFile(project.root / "job/resources/factor-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("factor.py", "TIMES = 10")
        wheel.writestr(
            "factor-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: factor\nVersion: 1"
        )
        wheel.writestr("factor-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("factor-1.dist-info/RECORD", "")
    project.write("job/resources/offset.txt", "3")
    project.write("job/sums/__init__.py", "from .add import add")
    project.write("job/sums/add.py", "def add(n): return n + int(open('offset.txt').read())")
    project.write(
        "job/my-app.py",
        START
        + """
from factor import TIMES

class Scale(sn.Bolt):
    def process(self, row):
        from sums import add
        self.emit(add(row.n * TIMES))

numbers.bolt("scale", Scale, outputs=["n"]).bolt("out", "stdout")
""",
    )
    cache = str(project.root / "cache")
    assert project.run("job/my-app.py", STORM_CACHE_DIR=cache) == [{"n": 3}, {"n": 13}]
    assert not list(project.root.glob("job/**/__pycache__"))


def test_what_a_node_would_lack_gets_a_warning(project: Project) -> None:
    project.write("limits.json", "{}")
    project.write(
        "app.py",
        START
        + """\
class Limit(sn.Bolt):
    def process(self, row):
        import numpy
        open("limits.json")
numbers.bolt("limit", Limit)
""",
    )
    verdict = project.verdict("app.py")
    assert verdict["valid"]
    assert [(it["line"], it["cause"]) for it in verdict["problems"]] == [
        (6, "nothing installs `numpy` on a node"),
        (7, "`limits.json` is beside the code, and is not submitted"),
    ]


def test_only_the_modules_that_a_worker_can_import_are_shipped(project: Project) -> None:
    project.write(
        "rules.py",
        """
        import importlib, json, venv
        from typing import TYPE_CHECKING
        from shop.cards import check

        if TYPE_CHECKING:
            import stubs

        def later():
            import lazy
            importlib.import_module("plugins.one")

        if __name__ == "__main__":
            import passwords
        """,
    )
    project.write("shop/cards.py", "from . import base\nfrom .deep.er import thing\nimport rules")
    project.write("shop/deep/er.py", "from ..sibling import *")
    needed = ["lazy.py", "plugins/one.py", "shop/__init__.py", "shop/base.py", "shop/sibling.py"]
    for name in [*needed, "stubs.py", "passwords.py", "shop/other.py", "venv/lib/os.py", ".env"]:
        project.write(name, "")
    reached = LocalModules([Path(project.root)]).reached_from(["rules.Spend"])
    assert {it.path for it in reached} == {*needed, "rules.py", "shop/cards.py", "shop/deep/er.py"}


def test_a_local_wheel_ships_and_a_module_that_only_the_app_loads_does_not(
    project: Project,
) -> None:
    project.write("rules.py", "import storm_node as sn\nclass Rule(sn.Bolt): ...")
    project.write("creds_prod.py", "PASSWORD = 'secret'")
    project.write("requirements.txt", "wheels/own-1.0-py3-none-any.whl")
    project.write("wheels/own-1.0-py3-none-any.whl", "")
    loads = 'import importlib, rules\nimportlib.import_module("creds_" + "prod")\n'
    project.write("app.py", START + loads + 'numbers.bolt("rule", rules.Rule)')
    compiles = (
        "import json, pathlib\n"
        "from storm_node._app.compile import Answer, _compile\n"
        "here, answer = pathlib.Path.cwd(), Answer()\n"
        "_compile(here / 'app.py', here / 'resources', answer)\n"
        "print(json.dumps(sorted(path for _, path in answer.shipped)))"
    )
    package = {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-B", "-c", compiles]
    shipped = json.loads(subprocess.check_output(command, cwd=project.root, env=package))
    assert shipped == ["requirements.txt", "rules.py", "wheels/own-1.0-py3-none-any.whl"]
