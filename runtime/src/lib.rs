//! Write spouts, bolts and topologies for storm-node.
