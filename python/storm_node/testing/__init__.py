"""Harnesses for tests of one bolt, of one spout, and of a whole topology on the real engine.

They raise ordinary exceptions and need no plugin, so they suit pytest and `unittest` alike.
"""

from ._bolt import BoltHarness
from ._engine import EngineError
from ._output import Rejected
from ._spout import SpoutHarness
from ._topology import TopologyHarness

__all__ = ["BoltHarness", "EngineError", "Rejected", "SpoutHarness", "TopologyHarness"]
