//! Human-readable number formats.

use thousands::Separable;

/// `1,234,567`.
pub fn format_count(value: impl Into<u64>) -> String {
    value.into().separate_with_commas()
}

/// `1 job`, `1,234 jobs`.
pub fn format_plural(number: u64, noun: &str) -> String {
    let suffix = if number == 1 { "" } else { "s" };
    format!("{} {noun}{suffix}", format_count(number))
}

/// `1,234.57`, with `precision` fraction digits.
pub fn format_decimal(value: f64, precision: usize) -> String {
    format!("{value:.precision$}").separate_with_commas()
}

/// `12.3%`. Only none reads `0%`, and only all reads `100%`.
pub fn format_percent(part: u64, total: u64) -> String {
    match 100.0 * part as f64 / total as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == total => "100%".to_owned(),
        ..0.1 => "<0.1%".to_owned(),
        share if share > 99.9 && part < total => ">99.9%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

/// `950`, `12.3k`, `4.5M`: three significant digits.
pub fn format_compact(value: f64) -> String {
    format_scaled(value, &[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G")])
}

/// A span of time, given in seconds, in the unit that suits it: `42 ns`, `1.25 s`, `3.5 h`.
pub fn format_seconds(value: f64) -> String {
    const UNITS: [(f64, &str); 7] = [
        (1e-9, " ns"),
        (1e-6, " µs"),
        (1e-3, " ms"),
        (1.0, " s"),
        (60.0, " min"),
        (3_600.0, " h"),
        (86_400.0, " d"),
    ];
    if value == 0.0 {
        return "0 s".to_owned();
    }
    format_scaled(value, &UNITS)
}

/// [`format_seconds`] for a span given in nanoseconds.
pub fn format_nanos(value: f64) -> String {
    format_seconds(value / 1e9)
}

/// Three significant digits of the largest unit that `value` reaches once it is rounded.
fn format_scaled(value: f64, units: &[(f64, &str)]) -> String {
    let unit = units.iter().rfind(|(size, _)| value.abs() >= size * 0.9995);
    let (size, name) = unit.unwrap_or(&units[0]);
    let value = value / size;
    let precision = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    let shift = 10_f64.powi(precision);
    let digits = ((value * shift).round() / shift).separate_with_commas();
    format!("{digits}{name}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_scaled_rounding_up_selects_next_unit() {
        assert_eq!(format_nanos(999.0), "999 ns");
        assert_eq!(format_nanos(999.9), "1 µs");
        assert_eq!(format_seconds(5_400.0), "1.5 h");
        assert_eq!(format_compact(999_999.0), "1M");
        assert_eq!(format_compact(12_345.0), "12.3k");
    }

    #[test]
    fn format_percent_near_bounds_is_not_rounded_to_them() {
        let shares = [0, 1, 5_000, 9_999, 10_000].map(|part| format_percent(part, 10_000));
        assert_eq!(shares, ["0%", "<0.1%", "50.0%", ">99.9%", "100%"]);
        assert_eq!(format_percent(0, 0), "0%");
    }
}
