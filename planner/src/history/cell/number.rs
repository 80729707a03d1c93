//! Numbers with either decimal mark and with grouped thousands.

use crate::history::error::ValueError;
use crate::history::options::DecimalMark;

const GROUP_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Parses the numbers of one file, and detects its decimal mark from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberParser {
    /// The mark that an option or an unambiguous number has determined.
    pub detected_mark: Option<DecimalMark>,
    /// The mark that is accepted in an ambiguous number once detection has ended.
    pub default_mark: Option<DecimalMark>,
}

impl NumberParser {
    #[inline]
    pub fn parse_number(&mut self, text: &str) -> Result<f64, ValueError> {
        match text.parse::<u32>() {
            Ok(integer) => Ok(integer.into()),
            Err(_) => self.parse_decimal(text),
        }
    }

    fn parse_decimal(&mut self, text: &str) -> Result<f64, ValueError> {
        let Some(last_mark_index) = text.rfind(['.', ',']) else {
            return parse_with_mark(text, DecimalMark::Point);
        };
        let mark = match self.detected_mark {
            Some(mark) => mark,
            None => self.detect_mark(text, last_mark_index)?,
        };
        parse_with_mark(text, mark).map_err(|error| match parse_with_mark(text, mark.to_other()) {
            Ok(_) => ValueError::MixedDecimalMarks,
            Err(_) => error,
        })
    }

    fn detect_mark(
        &mut self,
        text: &str,
        last_mark_index: usize,
    ) -> Result<DecimalMark, ValueError> {
        let is_valid = |mark| parse_with_mark(text, mark).is_ok();
        let mark = match (is_valid(DecimalMark::Point), is_valid(DecimalMark::Comma)) {
            (true, false) => DecimalMark::Point,
            (false, true) => DecimalMark::Comma,
            (false, false) => return Err(ValueError::NotNumber),
            (true, true) => {
                let is_used =
                    |mark: &DecimalMark| text[last_mark_index..].starts_with(mark.to_char());
                return self
                    .default_mark
                    .filter(is_used)
                    .ok_or(ValueError::AmbiguousDecimalMark);
            }
        };
        self.detected_mark = Some(mark);
        Ok(mark)
    }
}

impl DecimalMark {
    fn to_char(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn to_other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }
}

/// Parses a number in Rust's syntax.
pub fn parse_plain_number(text: &str) -> Result<f64, ValueError> {
    // Most numbers are small integers, which parse several times faster than floats.
    let number = text.parse::<u32>().map(f64::from).or_else(|_| text.parse());
    number.map_err(|_| ValueError::NotNumber)
}

fn parse_with_mark(text: &str, mark: DecimalMark) -> Result<f64, ValueError> {
    if mark == DecimalMark::Point
        && let Ok(number) = text.parse()
    {
        return Ok(number);
    }
    let (integer, fraction) = text.split_once(mark.to_char()).unwrap_or((text, "0"));
    let is_separator = |c| c == mark.to_other().to_char() || GROUP_SEPARATORS.contains(&c);
    let groups: Vec<&str> = integer.split(is_separator).collect();
    if integer.is_empty() && fraction == "0" || groups.len() > 1 && !are_thousands(&groups) {
        return Err(ValueError::NotNumber);
    }
    parse_plain_number(&format!("{}.{fraction}", groups.concat()))
}

fn are_thousands(groups: &[&str]) -> bool {
    let first = groups[0].trim_start_matches(['-', '+']);
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3)
        && groups[1..].concat().bytes().all(|c| c.is_ascii_digit())
}
