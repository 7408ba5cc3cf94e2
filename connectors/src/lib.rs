//! Built-in spouts and bolts for storm-node.
