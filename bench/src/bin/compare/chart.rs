//! The rows that have a target, as bars in an SVG image.
//!
//! An image cannot know the colour of the page behind it, so it has no background, and its colours
//! are readable on both white and near black.

use crate::results::{Results, figure};
use crate::rows::Entrant::{self, Base, DuckDb, Flink, Limit, Storm, StormNode, Timely};
use crate::targets::{self, MEASURES, Measure};

const TEXT: &str = "#747b85";
const OURS: &str = "#2f7de1";
const THEIRS: &str = "#9aa1ab";
const COLUMN: f64 = 420.0;
const LABELS: f64 = 112.0;
const LONGEST_BAR: f64 = 210.0;
const LINE: f64 = 22.0;

pub fn svg(results: &Results) -> String {
    let mut shapes = String::new();
    let mut heights = [0.0_f64; 2];
    for measure in MEASURES {
        let column = usize::from(heights[1] < heights[0]);
        if let Some((panel, height)) = panel(results, measure) {
            let x = COLUMN * column as f64;
            let y = heights[column];
            shapes += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
            heights[column] += height;
        }
    }
    let width = 2.0 * COLUMN;
    let height = heights[0].max(heights[1]);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" role=\"img\" font-family=\"system-ui, sans-serif\" \
         font-size=\"13\" fill=\"{TEXT}\">\n<title>storm-node beside other engines: medians, with \
         the range of the laps as a line</title>\n{shapes}</svg>\n"
    )
}

/// Draws a panel, and gives its shapes and its height. Bars start at zero, and each panel has its
/// own scale.
fn panel(
    results: &Results,
    &Measure { title, row, metric, .. }: &Measure,
) -> Option<(String, f64)> {
    let summary = |entrant: Entrant| Some((entrant, results.cell(row, entrant)?.summary(metric)?));
    let bars: Vec<_> = [StormNode, Storm, Flink, DuckDb, Timely, Limit, Base]
        .into_iter()
        .filter_map(summary)
        .collect();
    let scale =
        LONGEST_BAR / bars.iter().map(|(_, it)| it.high).reduce(f64::max).filter(|it| *it > 0.0)?;
    let hint = match metric.more_is_better() {
        true => "million tuples a second; more is better".into(),
        false => format!("{}; less is better", metric.unit()),
    };
    let mut shapes = format!(
        "<text x=\"4\" y=\"16\" font-size=\"15\" font-weight=\"bold\">{title}</text>\n\
         <text x=\"4\" y=\"33\">{hint}</text>\n"
    );
    let mut y = 2.0 * LINE;
    for (entrant, summary) in bars {
        let (colour, style) = match entrant {
            StormNode => (OURS, format!(" fill=\"{OURS}\" font-weight=\"bold\"")),
            _ => (THEIRS, String::new()),
        };
        let bar = (summary.median * scale).max(1.0);
        let baseline = y + 12.0;
        let [low, high] = [summary.low, summary.high].map(|value| LABELS + value * scale);
        shapes += &format!(
            "<text x=\"{}\" y=\"{baseline}\" text-anchor=\"end\"{style}>{}</text>\n\
             <rect x=\"{LABELS}\" y=\"{y}\" width=\"{bar:.1}\" height=\"15\" fill=\"{colour}\"/>\n\
             <path d=\"M{low:.1} {}H{high:.1}\" stroke=\"#59616b\" stroke-width=\"1.5\"/>\n\
             <text x=\"{:.1}\" y=\"{baseline}\"{style}>{}</text>\n",
            LABELS - 8.0,
            targets::title(row, entrant),
            y + 7.5,
            high + 6.0,
            figure(summary.median),
        );
        y += LINE;
    }
    Some((shapes, y + LINE / 2.0))
}
