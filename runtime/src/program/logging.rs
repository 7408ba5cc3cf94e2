//! The log of a worker or a local run: `tracing` events on stderr, with levels that can change.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::RwLock;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::filter::DynFilterFn;
use tracing_subscriber::fmt::format::{DefaultFields, Format, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::engine::executor::thread;

const ROOT: &str = "ROOT";

/// The level of each logger.
static LEVELS: RwLock<BTreeMap<String, LevelFilter>> = RwLock::new(BTreeMap::new());

/// Does nothing if the program has set up `tracing` itself.
pub(crate) fn init() {
    let filter = DynFilterFn::new(|event: &Metadata<'_>, _: &_| {
        *event.level() <= level_for(&LEVELS.read(), event.target(), speaker().as_deref())
    });
    let lines = tracing_subscriber::fmt::layer().event_format(Line).with_writer(std::io::stderr);
    let _ = tracing_subscriber::registry().with(filter).with(lines).try_init();
}

/// Who is logging: the executor whose turn it is on this thread, or else the thread.
fn speaker() -> Option<String> {
    thread::current_name().or_else(|| std::thread::current().name().map(String::from))
}

/// The time, the level, the speaker and the message.
struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for Line {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        SystemTime.format_time(&mut writer)?;
        write!(writer, " {:>5} {} ", event.metadata().level(), speaker().unwrap_or_default())?;
        let message = Format::default().without_time().with_level(false).with_target(false);
        message.format_event(context, writer, event)
    }
}

pub(crate) fn set_levels(levels: &BTreeMap<String, String>) {
    let parse = |level: &str| match level.to_ascii_uppercase().as_str() {
        "ALL" => Some(LevelFilter::TRACE),
        "FATAL" => Some(LevelFilter::ERROR),
        level => level.parse().ok(),
    };
    *LEVELS.write() =
        levels.iter().filter_map(|(logger, level)| Some((logger.clone(), parse(level)?))).collect();
}

/// The level of each logger that has one, such as `debug`.
pub(crate) fn levels() -> BTreeMap<String, String> {
    LEVELS.read().iter().map(|(logger, level)| (logger.clone(), level.to_string())).collect()
}

/// A component's level comes first, then that of the longest module path, then the root's. A
/// speaker belongs to the component that its name starts with, as in `split[3-4]`.
fn level_for(
    levels: &BTreeMap<String, LevelFilter>,
    module: &str,
    speaker: Option<&str>,
) -> LevelFilter {
    let component = speaker.and_then(|name| name.rsplit_once('[')).map(|(component, _)| component);
    let modules =
        std::iter::successors(Some(module), |path| path.rsplit_once("::").map(|(outer, _)| outer));
    let mut loggers = component.into_iter().chain(modules).chain([ROOT]);
    loggers.find_map(|logger| levels.get(logger).copied()).unwrap_or(LevelFilter::INFO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_logger_sets_the_level() {
        let levels = [
            ("split", LevelFilter::TRACE),
            ("app::db", LevelFilter::DEBUG),
            (ROOT, LevelFilter::WARN),
        ];
        let levels = BTreeMap::from(levels.map(|(logger, level)| (logger.to_string(), level)));
        assert_eq!(level_for(&levels, "app::db", Some("split[3-4]")), LevelFilter::TRACE);
        assert_eq!(level_for(&levels, "app::db::pool", Some("count[1-1]")), LevelFilter::DEBUG);
        assert_eq!(level_for(&levels, "app::dbx", None), LevelFilter::WARN);
        assert_eq!(level_for(&BTreeMap::new(), "app", Some("main")), LevelFilter::INFO);
    }
}
