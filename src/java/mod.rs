//! What it takes to run Storm's jars: a JDK, Storm's own libraries, and our classes from `java/src`.

pub mod cache;
pub mod flux;
pub mod folder;
pub mod jar;
pub mod jdk;
pub mod maven;
pub mod storm_jars;
pub mod toolchain;
pub mod worker;
