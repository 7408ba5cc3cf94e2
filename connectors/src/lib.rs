//! Built-in spouts and bolts for storm-node.

#![warn(missing_docs)]

mod options;

pub use options::{
    CountOptions, FileFormat, FileSinkOptions, FileSpoutOptions, SplitOptions, StdoutSinkOptions,
};
