//! Tests of the `storm-node` binary, as real processes on loopback sockets. They need Linux.
//!
//! A test that is a `pub fn` is run by `waiting.rs`.

mod access_log;
mod chaos;
#[cfg(feature = "kafka")]
mod company;
mod cycles;
mod dashboard;
mod data_plane;
mod dead_letters;
mod demo;
mod deploys;
mod descriptors;
mod doctor;
mod event_time;
mod failover;
mod files;
mod formats;
mod harness;
mod java;
mod jobs;
mod lifecycle;
mod membership;
mod multilang;
mod python;
mod python_app;
mod reading;
mod rest;
mod retention;
mod run;
mod security;
#[cfg(feature = "kafka")]
mod sellers;
mod state;
mod storage;
mod submitting;
mod supervision;
mod surface;
mod topology_files;
mod usage;
mod validate;
mod values;
mod waiting;
mod watching;
mod watermarks;
mod word_count;
