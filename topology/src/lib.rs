//! Internal to storm-node: the vocabulary of topologies.
