//! Parquet files, through the library's column readers and writers.

mod assemble;
mod cell;
mod leaf;
mod read;
mod shape;
mod write;

pub use self::read::{ParquetFile, Row};
pub use self::write::Table;
