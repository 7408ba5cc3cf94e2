//! Internal to storm-node: the REST API and the dashboard.
//!
//! Storm UI's routes under `/api/v1`, with its field names and JSON types, and a few of our own.
//! Any node answers: reads come from its copy of the state and from the nodes that run the
//! workers, and writes go through its [`Backend`]. The types in [`api`] are the replies.

pub mod api;
mod backend;
mod dashboard;
mod error;
mod extract;
mod fan_out;
mod guard;
mod pages;
pub mod read_only;
mod routes;

pub use backend::{
    Answer, Backend, LogQuery, LogText, Member, Question, Readings, Rollback, Samples, Source,
    Start, Submission, TapMark, View,
};
pub use dashboard::is_dashboard_file;
pub use error::ApiError;
pub use guard::guard;
pub use routes::router;
