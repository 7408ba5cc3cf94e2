//! Internal to storm-node: Nimbus's decisions, as pure functions of state and time.
