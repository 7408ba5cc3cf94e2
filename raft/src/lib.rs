//! Internal to storm-node: a replicated state machine on openraft and sled.
