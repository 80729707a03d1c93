//! Comparison and quoting of names from a file.

use unicode_normalization::UnicodeNormalization;

const MAX_QUOTED_CHARS: usize = 40;

/// Returns the form in which names that differ in case or Unicode normalization are equal.
pub fn fold_name(name: &str) -> String {
    name.trim().nfkc().flat_map(char::to_lowercase).collect()
}

/// Like [`fold_name`], but also removes spaces and punctuation.
pub fn fold_to_key(name: &str) -> String {
    let mut key = fold_name(name);
    key.retain(char::is_alphanumeric);
    key
}

/// Quotes, escapes and truncates `text` for an error message.
pub fn quote_text(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Applies [`quote_text`] to each name, and joins them with commas.
pub fn quote_list(names: &[String]) -> String {
    let quoted: Vec<String> = names.iter().map(|name| quote_text(name)).collect();
    quoted.join(", ")
}
