//! Warnings from loops that try again many times a second.

use std::time::Duration;

use tokio::time::Instant;

/// How long a fault goes unlogged. Most that a loop meets are over sooner, as an election is.
const QUIET_FOR: Duration = Duration::from_secs(3);
const REPEAT_EVERY: Duration = Duration::from_secs(30);

/// Logs a fault once it has lasted a while, and then now and again.
#[derive(Default)]
pub enum ThrottledWarning {
    #[default]
    NoFault,
    Unlogged {
        until: Instant,
    },
    Logged {
        repeat_at: Instant,
    },
}

impl ThrottledWarning {
    pub fn warn(&mut self, message: impl std::fmt::Display) {
        let now = Instant::now();
        match *self {
            Self::NoFault => *self = Self::Unlogged { until: now + QUIET_FOR },
            Self::Unlogged { until: due } | Self::Logged { repeat_at: due } if now >= due => {
                tracing::warn!("{message}");
                *self = Self::Logged { repeat_at: now + REPEAT_EVERY };
            }
            _ => {}
        }
    }

    /// Ends the fault, and says whether it was ever logged.
    pub fn clear(&mut self) -> bool {
        matches!(std::mem::take(self), Self::Logged { .. })
    }
}
