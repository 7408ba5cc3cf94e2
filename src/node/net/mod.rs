//! A node on the network. It listens only in [`listen`], and dials only in [`peers`].

mod blob_peers;
pub mod connections;
pub mod listen;
pub mod peers;
pub mod routes;
pub mod rpc;
