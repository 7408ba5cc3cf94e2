//! Storm UI's ways of writing durations, windows and ids, and our links.

use std::fmt::Write;

use storm_scheduler::stats::Window;
use storm_topology::assignment::NodeId;
use storm_topology::metrics::ExecutorState;

use crate::api::{Uptime, WindowName};
use crate::error::ApiError;

pub fn uptime(secs: u64) -> Uptime {
    Uptime { uptime: duration(secs), uptime_seconds: secs }
}

/// Writes a time such as `1h 0m 3s`, with every unit from the largest that is needed.
fn duration(secs: u64) -> String {
    let units = [(secs / 86_400, 'd'), (secs / 3600 % 24, 'h'), (secs / 60 % 60, 'm')];
    let larger = units.into_iter().skip_while(|&(count, _)| count == 0);
    let parts = larger.chain([(secs % 60, 's')]).map(|(count, unit)| format!("{count}{unit}"));
    parts.collect::<Vec<_>>().join(" ")
}

pub fn window(window: Window) -> WindowName {
    match window.secs() {
        Some(secs) => WindowName { window: secs.to_string(), window_pretty: duration(secs) },
        None => WindowName { window: ":all-time".into(), window_pretty: "All time".into() },
    }
}

pub fn parse_window(text: Option<&str>) -> Result<Window, ApiError> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Window::AllTime) };
    Window::ALL.into_iter().find(|&known| window(known).window == text).ok_or_else(|| {
        ApiError::invalid(format!("`window` is 600, 10800, 86400 or :all-time, not {text:?}"))
    })
}

/// Names an executor's state. `None` stands for an executor that does not report.
pub fn state(state: Option<ExecutorState>) -> String {
    state.map_or_else(|| "unknown".into(), name_of)
}

/// How JSON spells a variant that has no fields.
pub fn name_of(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).and_then(serde_json::from_value).unwrap_or_default()
}

/// Percent-encodes `text` for use as one segment of a path.
pub fn encode(text: &str) -> String {
    let mut encoded = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            encoded.push(byte.into());
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
    }
    encoded
}

pub fn log_link(topology_id: &str, node: NodeId, file: &str) -> String {
    format!("/api/v1/topology/{}/logs/{node}/{}", encode(topology_id), encode(file))
}

pub fn worker_log_link(topology_id: &str, node: NodeId, port: u16) -> String {
    log_link(topology_id, node, &format!("worker-{port}.log"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_windows_read_as_in_storm() {
        assert_eq!([0, 59, 3723].map(duration), ["0s", "59s", "1h 2m 3s"]);
        assert_eq!(
            Window::ALL.map(|each| window(each).window_pretty),
            ["10m 0s", "3h 0m 0s", "1d 0h 0m 0s", "All time"]
        );
    }

    #[test]
    fn an_encoded_id_is_one_path_segment() {
        assert_eq!(encode("a b?/é-1"), "a%20b%3F%2F%C3%A9-1");
    }
}
