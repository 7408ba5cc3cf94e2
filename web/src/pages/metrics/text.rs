//! Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use storm_topology::histogram::Histogram;

/// The upper bounds of every latency histogram's buckets.
const BOUNDS_MICROS: [u64; 16] = [
    1, 10, 100, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    5_000_000, 15_000_000, 60_000_000,
];

/// A name without its `storm_`, and what it means. A name that ends in `_total` is a counter's.
pub type Metric = (&'static str, &'static str);

/// Labels as they stand between the braces.
#[derive(Debug, Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn and(&self, name: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let comma = if self.0.is_empty() { "" } else { "," };
        Self(format!("{}{comma}{name}=\"{value}\"", self.0))
    }
}

/// Takes samples in any order, and keeps each metric's together as the format demands.
#[derive(Default)]
pub struct Exposition {
    families: BTreeMap<&'static str, String>,
}

impl Exposition {
    /// Adds a sample. No two calls may have the same metric and labels.
    pub fn put(&mut self, metric: Metric, labels: &Labels, value: f64) {
        let kind = if metric.0.ends_with("_total") { "counter" } else { "gauge" };
        line(self.family(metric, kind), metric.0, "", labels, value);
    }

    pub fn put_flag(&mut self, metric: Metric, labels: &Labels, is_so: bool) {
        self.put(metric, labels, u8::from(is_so).into());
    }

    pub fn put_histogram(&mut self, metric: Metric, labels: &Labels, latencies: &Histogram) {
        let name = metric.0;
        let text = self.family(metric, "histogram");
        for bound in BOUNDS_MICROS.map(Duration::from_micros) {
            let labels = labels.and("le", &bound.as_secs_f64().to_string());
            line(text, name, "_bucket", &labels, latencies.count_within(bound) as f64);
        }
        line(text, name, "_bucket", &labels.and("le", "+Inf"), latencies.count() as f64);
        line(text, name, "_sum", labels, latencies.sum_secs());
        line(text, name, "_count", labels, latencies.count() as f64);
    }

    pub fn finish(self) -> String {
        self.families.into_values().collect()
    }

    fn family(&mut self, (name, help): Metric, kind: &str) -> &mut String {
        let heading = || format!("# HELP storm_{name} {help}\n# TYPE storm_{name} {kind}\n");
        self.families.entry(name).or_insert_with(heading)
    }
}

fn line(text: &mut String, name: &str, ending: &str, Labels(labels): &Labels, value: f64) {
    let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
    // The format's parser takes Rust's `inf` and `NaN` too. Adding zero turns -0 into 0.
    let _ = writeln!(text, "storm_{name}{ending}{open}{labels}{close} {}", value + 0.0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metrics_samples_stay_together_and_no_label_can_end_its_line() {
        let mut text = Exposition::default();
        let none = Labels::default();
        text.put(("a_total", "Some."), &none.and("x", "\\\"\n} 1").and("y", "é"), 1e15);
        text.put_flag(("b", "More."), &none, true);
        text.put(("a_total", "Some."), &none.and("x", ""), 0.5);
        let expected = r#"# HELP storm_a_total Some.
# TYPE storm_a_total counter
storm_a_total{x="\\\"\n} 1",y="é"} 1000000000000000
storm_a_total{x=""} 0.5
# HELP storm_b More.
# TYPE storm_b gauge
storm_b 1
"#;
        assert_eq!(text.finish(), expected);
    }

    #[test]
    fn buckets_count_all_that_is_below_them() {
        let mut text = Exposition::default();
        let mut latencies = Histogram::default();
        latencies.record(Duration::from_millis(2), 500);
        latencies.record(Duration::from_secs(100), 1);
        text.put_histogram(("t_seconds", "Time."), &Labels::default(), &latencies);
        let text = text.finish();
        for line in [
            r#"_bucket{le="0.001"} 0"#,
            r#"_bucket{le="0.0025"} 500"#,
            r#"_bucket{le="60"} 500"#,
            r#"_bucket{le="+Inf"} 501"#,
            "_sum 101",
            "_count 501",
        ] {
            assert!(text.contains(&format!("\nstorm_t_seconds{line}\n")), "{line} in {text}");
        }
    }
}
