//! The values in force for keys that nobody set, for components and scripts that read the config.

use serde_json::json;

use super::*;

pub const DEFAULT_MAX_RETRIES: u32 = 10;
/// This many tuples are a few milliseconds of work for the fastest children. More would only
/// lengthen the queue before a child that suddenly slows down.
pub const DEFAULT_SHELLBOLT_MAX_PENDING: u32 = 512;
pub const DEFAULT_SUBPROCESS_TIMEOUT_SECS: u64 = 30;
pub const DEFAULT_START_TIMEOUT_SECS: u64 = 120;
pub const DEFAULT_SETUP_TIMEOUT_SECS: u64 = 900;

/// Fills in each key that is absent or null. As in Storm, one with no default is there as null.
///
/// The result is for showing. It no longer tells which keys were set, so it is never stored.
pub fn with_defaults(mut config: Config) -> Config {
    // A key that is unset reads as its default, which may follow from another key.
    let settings = Settings::read(&config);
    let silence = config.get(SUPERVISOR_WORKER_TIMEOUT_SECS).and_then(Value::as_u64);
    let defaults = [
        (WORKERS, json!(settings.workers)),
        (ACKER_EXECUTORS, Value::Null),
        (TASKS, Value::Null),
        (MAX_TASK_PARALLELISM, Value::Null),
        (MAX_SPOUT_PENDING, json!(settings.max_spout_pending)),
        (MESSAGE_TIMEOUT_SECS, json!(settings.message_timeout.as_secs())),
        (ENABLE_MESSAGE_TIMEOUTS, json!(settings.timeouts_enabled)),
        (TICK_FREQ_SECS, Value::Null),
        (DEBUG, json!(settings.debug)),
        (DISABLE_LOADAWARE, json!(!settings.load_aware)),
        (MAX_RETRIES, json!(settings.max_retries)),
        (KEY_GROUPS, json!(settings.key_groups)),
        (FLUSH_INTERVAL_MICROS, json!(settings.flush_interval.as_micros() as u64)),
        (EXECUTOR_HANG_SECS, json!(settings.executor_hang.unwrap_or_default().as_secs())),
        (CHECKPOINT_INTERVAL_MS, json!(settings.checkpoint_interval.as_millis() as u64)),
        (CHECKPOINT_TIMEOUT_SECS, json!(settings.checkpoint_timeout.as_secs())),
        (MAX_FAILING_SECS, json!(settings.max_failing.as_secs())),
        (DEAD_LETTERS_LIMIT_MB, json!(settings.dead_letters_limit_mb)),
        (MAX_UNCOMMITTED_SECS, json!(settings.max_uncommitted.as_secs())),
        (COMBINE, json!(settings.combine)),
        (CHAINING, json!(settings.chaining)),
        (WORKER_MEMORY_LIMIT_MB, json!(DEFAULT_WORKER_MEMORY_LIMIT_MB)),
        (WORKER_STATE_LIMIT_MB, json!(settings.worker_state_limit_mb)),
        (SETUP_TIMEOUT_SECS, json!(DEFAULT_SETUP_TIMEOUT_SECS)),
        (ENVIRONMENT, Value::Null),
        (SUBPROCESS_TIMEOUT_SECS, json!(silence.unwrap_or(DEFAULT_SUBPROCESS_TIMEOUT_SECS))),
        (WORKER_START_TIMEOUT_SECS, json!(DEFAULT_START_TIMEOUT_SECS)),
        (SHELLBOLT_MAX_PENDING, json!(DEFAULT_SHELLBOLT_MAX_PENDING)),
    ];
    for (key, default) in defaults {
        let value = config.entry(key.into()).or_default();
        if value.is_null() {
            *value = default;
        }
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_fill_gaps_and_change_no_setting() {
        let given =
            [(WORKERS, json!(3)), (DEBUG, Value::Null), (WORKER_MEMORY_LIMIT_MB, json!(800))];
        let given = Config::from(given.map(|(key, value)| (key.into(), value)));
        let shown = with_defaults(given.clone());
        assert_eq!(Settings::read(&shown), Settings::read(&given));
        assert_eq!(json!([shown[WORKERS], shown[DEBUG], shown[TASKS]]), json!([3, false, null]));
        assert_eq!(json!([shown[COMBINE], shown[WORKER_STATE_LIMIT_MB]]), json!([true, 200]));
    }
}
