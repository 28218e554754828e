//! A bar chart of ratios, in SVG.

use std::fmt::Write;

use super::figure::number;
use crate::Result;

const WIDTH: usize = 720;
const ROW: usize = 22;
const TOP: usize = 40;
/// Where the bars begin, and the length of the longest.
const LEFT: f64 = 310.0;
const LONGEST: f64 = 350.0;
/// There is no background, so these are middle tones that show on white and on black.
const TEXT: &str = "#737c86";
const BAR: &str = "#2f81f7";

pub(super) fn draw(bars: &[(&str, f64)]) -> Result<String> {
    let most = bars.iter().map(|(_, ratio)| *ratio).reduce(f64::max).ok_or("there are no ratios to draw")?;
    let (scale, bottom) = (LONGEST / most.max(1.0), TOP + ROW * bars.len());
    let (title, height) = ("Kubernetes' cost divided by Setpoint's", bottom + 24);
    let mut svg = String::new();
    write!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img" "#
    )?;
    writeln!(svg, r#"font-family="system-ui, sans-serif" font-size="13" fill="{TEXT}">"#)?;
    writeln!(svg, r#"<title>{title}</title>"#)?;
    writeln!(svg, r#"<text x="{LEFT}" y="22" font-size="15" font-weight="600">{title}</text>"#)?;
    for (row, (name, ratio)) in bars.iter().enumerate() {
        let (name, length, top) = (name.replace('&', "&amp;").replace('<', "&lt;"), ratio * scale, TOP + ROW * row);
        let (line, ratio) = (top + 12, number((ratio * 10.0).round() / 10.0));
        writeln!(svg, r#"<text x="{}" y="{line}" text-anchor="end">{name}</text>"#, LEFT - 10.0)?;
        writeln!(svg, r#"<rect x="{LEFT}" y="{top}" width="{length:.1}" height="15" rx="2" fill="{BAR}"/>"#)?;
        writeln!(
            svg,
            r#"<text x="{:.1}" y="{line}" font-weight="600">{ratio}×</text>"#,
            LEFT + length.max(scale) + 6.0
        )?;
    }
    let even = LEFT + scale;
    writeln!(svg, r#"<path d="M{even:.1} {}V{bottom}" stroke="{TEXT}" stroke-dasharray="3 3"/>"#, TOP - 6)?;
    writeln!(svg, r#"<text x="{even:.1}" y="{}" font-size="11" text-anchor="middle">same cost</text>"#, bottom + 14)?;
    Ok(svg + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_in_proportion() {
        let svg = draw(&[("get & list", 20.0), ("watch", 5.0)]).unwrap();
        for part in ["get &amp; list", r#"width="350.0""#, r#"width="87.5""#, ">20×<", ">5×<"] {
            assert!(svg.contains(part), "{part} is not in {svg}");
        }
        assert!(draw(&[]).is_err());
    }
}
