//! Internal to storm-node: the REST API.
