//! Draws a chart of horizontal bars, as SVG. All lengths are in pixels.

/// The end of the opening tag of every chart, by which we know a file as ours.
pub const SIGNATURE: &str = r#"font-family="monospace" font-size="13">"#;

const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#009e73"];
const BAR_HEIGHT: usize = 16;
const LETTER_WIDTH: usize = 8;
/// The distance from the least value to the greatest.
const PLOT_WIDTH: f64 = 480.0;
/// The room above the bars, for the title and the legend.
const HEADER_HEIGHT: usize = 64;
/// The room to the right of the longest bar, for its figure.
const FIGURE_WIDTH: usize = 80;

/// Some bars that stand together, with one value for each series.
pub struct Group<'a> {
    pub name: &'a str,
    pub values: Vec<f64>,
}

struct Layout {
    /// Where the names end and the plot begins.
    left: usize,
    /// Where a value of zero is.
    zero: f64,
    /// The length of a bar whose value is one.
    scale: f64,
    group_height: usize,
}

/// Draws each group with a bar for each of `series`. Figures are written with `decimals` decimals.
pub fn bars(title: &str, series: &[&str], groups: &[Group], decimals: usize) -> String {
    let layout = Layout::new(series, groups);
    let Layout { left, zero, .. } = layout;
    let width = left + PLOT_WIDTH as usize + FIGURE_WIDTH;
    let height = HEADER_HEIGHT + layout.group_height * groups.len();
    let title = escape(title);

    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {SIGNATURE}"#),
        format!(r#"<title>{title}</title><rect width="100%" height="100%" fill="white"/>"#),
        format!(r#"<text x="{left}" y="22" font-weight="bold">{title}</text>"#),
    ];
    lines.extend(layout.legend(series));
    for (position, group) in groups.iter().enumerate() {
        lines.extend(layout.group(position, group, decimals));
    }
    let axis_top = HEADER_HEIGHT - 4;
    let axis_bottom = height.max(HEADER_HEIGHT + BAR_HEIGHT) - BAR_HEIGHT + 2;
    lines.push(format!(r#"<path d="M{zero:.1} {axis_top} V{axis_bottom}" stroke="black"/>"#));
    lines.join("\n") + "\n</svg>\n"
}

impl Layout {
    fn new(series: &[&str], groups: &[Group]) -> Self {
        let values = || groups.iter().flat_map(|group| group.values.iter().copied());
        let least = values().fold(0.0, f64::min);
        let most = values().fold(0.0, f64::max);
        let scale = if most > least { PLOT_WIDTH / (most - least) } else { 0.0 };
        let longest_name = groups.iter().map(|group| group.name.chars().count()).max().unwrap_or(0);
        let left = LETTER_WIDTH * (longest_name + 3);
        Self { left, zero: left as f64 - least * scale, scale, group_height: BAR_HEIGHT * (series.len() + 1) }
    }

    fn legend(&self, series: &[&str]) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, (name, colour)) in series.iter().zip(COLOURS).enumerate() {
            let x = self.left + 12 * LETTER_WIDTH * index;
            lines.push(format!(r#"<rect x="{x}" y="34" width="12" height="12" fill="{colour}"/>"#));
            lines.push(format!(r#"<text x="{}" y="45">{}</text>"#, x + BAR_HEIGHT, escape(name)));
        }
        lines
    }

    fn group(&self, position: usize, group: &Group, decimals: usize) -> Vec<String> {
        let top = HEADER_HEIGHT + self.group_height * position;
        let name_x = self.left - LETTER_WIDTH;
        let name_y = top + BAR_HEIGHT * group.values.len() / 2 + 4;
        let mut lines =
            vec![format!(r#"<text x="{name_x}" y="{name_y}" text-anchor="end">{}</text>"#, escape(group.name))];
        for (index, (value, colour)) in group.values.iter().zip(COLOURS).enumerate() {
            let x = self.zero + value.min(0.0) * self.scale;
            let y = top + BAR_HEIGHT * index;
            let length = value.abs() * self.scale;
            let thickness = BAR_HEIGHT - 2;
            lines.push(format!(
                r#"<rect x="{x:.1}" y="{y}" width="{length:.1}" height="{thickness}" fill="{colour}"/>"#
            ));
            let figure_x = x + length + 4.0;
            let figure_y = y + BAR_HEIGHT - 4;
            lines.push(format!(r#"<text x="{figure_x:.1}" y="{figure_y}">{value:.decimals$}</text>"#));
        }
        lines
    }
}

fn escape(text: &str) -> String {
    let is_forbidden_in_xml = |letter: char| letter.is_control() || ['\u{fffe}', '\u{ffff}'].contains(&letter);
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(is_forbidden_in_xml, "?")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_in_proportion_and_a_name_stays_text() {
        let svg = bars("t", &["a", "b"], &[Group { name: "</text>&", values: vec![30.0, -10.0] }], 0);
        assert!(svg.contains(r#"x="208.0" y="64" width="360.0""#));
        assert!(svg.contains(r#"x="88.0" y="80" width="120.0""#));
        assert!(svg.contains(">&lt;/text&gt;&amp;<"));
    }
}
