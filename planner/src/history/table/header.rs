//! One header cell: its name and the unit that it states.

use heck::ToSnakeCase;

use crate::history::column::Column;
use crate::history::names::{fold_name, fold_to_key};
use crate::history::options::{DurationUnit, ReadOptions};

/// A shorter word is a unit only at the end of a header: `min` is not one in `min_runtime`.
const MIN_UNIT_NAME_LENGTH: usize = 4;

#[derive(Clone)]
pub struct Header {
    /// The text as written.
    pub name: String,
    /// The name in lower case, without punctuation.
    pub key: String,
    /// The key without a trailing unit or `UTC`.
    stem: String,
    pub time_unit: Option<DurationUnit>,
    pub is_utc: bool,
    /// The VCores per unit, if the header states millicores or CU.
    pub core_scale: Option<f64>,
}

impl Header {
    pub fn parse_header(name: &str) -> Self {
        let snake_case = name.to_snake_case();
        let words: Vec<&str> = snake_case.split('_').collect();
        let last_word = words[words.len() - 1];
        let mut long_words = words
            .iter()
            .filter(|word| word.len() >= MIN_UNIT_NAME_LENGTH);
        let trailing_unit = DurationUnit::parse_word(last_word);
        let is_utc = last_word == "utc";
        let is_milli =
            |word: &&str| word.starts_with("milli") || matches!(*word, "mcpu" | "mcores");
        let stem = match &words[..] {
            _ if trailing_unit.is_none() && !is_utc => &words[..],
            [stem @ .., "in", _] | [stem @ .., _] => stem,
            [] => &[],
        };
        Self {
            name: name.to_owned(),
            key: fold_to_key(name),
            stem: fold_to_key(&stem.concat()),
            time_unit: trailing_unit
                .or_else(|| long_words.find_map(|word| DurationUnit::parse_word(word))),
            is_utc,
            core_scale: match last_word {
                _ if words.iter().any(is_milli) => Some(0.001),
                "m" => Some(0.001),
                "cu" | "cus" => Some(vcore::fabric::VCORES_PER_CU.into()),
                _ => None,
            },
        }
    }

    /// Returns this header's precedence as the source of `column`, lowest first.
    pub fn rank_for_column(&self, column: Column, options: &ReadOptions) -> Option<usize> {
        if let Some(mapped_name) = get_mapped_header(column, options) {
            let is_similar = !self.key.is_empty() && fold_to_key(mapped_name) == self.key;
            let is_equal = fold_name(mapped_name) == fold_name(&self.name);
            return (is_equal || is_similar).then_some(usize::from(!is_equal));
        }
        let keys = column.get_header_keys();
        let find_key = |name: &str| keys.iter().position(|key| *key == name);
        let allows_unit = matches!(
            column,
            Column::Submit | Column::Start | Column::End | Column::Duration
        );
        let stem_rank = find_key(&self.stem).filter(|_| allows_unit);
        find_key(&self.key).or(stem_rank.map(|rank| keys.len() + rank))
    }
}

pub fn get_mapped_header(column: Column, options: &ReadOptions) -> Option<&str> {
    let mapping = options
        .columns
        .iter()
        .rfind(|mapping| mapping.column == column);
    mapping.map(|mapping| mapping.header.as_str())
}

/// Removes padding, and the quotes that leading padding hides from the CSV parser.
#[inline]
pub fn trim_cell(cell: &str) -> &str {
    match cell.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => cell,
        _ => trim_padding(cell),
    }
}

fn trim_padding(cell: &str) -> &str {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}' | '\u{200b}');
    let trimmed = cell.trim_matches(is_padding);
    if !cell.starts_with(' ') {
        return trimmed;
    }
    let unquoted = trimmed
        .strip_prefix('"')
        .and_then(|text| text.strip_suffix('"'));
    unquoted.map_or(trimmed, str::trim)
}
