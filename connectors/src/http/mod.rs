//! HTTP in both directions: a spout that takes posts, a bolt that asks, and a sink that posts.

mod answer;
mod blame;
mod claim;
mod client;
mod ingest;
mod request;
mod server;
mod template;

pub use ingest::{HttpSpout, HttpSpoutOptions};
pub use request::{HttpMethod, HttpRequest, HttpRequestOptions, Webhook, WebhookOptions};
