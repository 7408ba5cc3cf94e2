"""Whole topologies in Python, and how `storm-node` compiles a file that has one."""
