//! Path normalization. Servers differ in which forms of a path they treat as equivalent.

use std::borrow::Cow;

use percent_encoding::percent_decode;

const MAX_ENCODING_DEPTH: usize = 4;

/// A path that the upstream could resolve to any route.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmbiguousPath {
    #[error("ambiguous path: it has a `..` segment only after decoding")]
    HiddenParentSegment,
    #[error("ambiguous path: it is percent-encoded more than {MAX_ENCODING_DEPTH} times")]
    EncodingTooDeep,
}

/// Removes `.` and `..` as in RFC 3986, section 5.2.4. The upstream is sent the result, so it
/// cannot resolve them differently.
pub fn remove_dot_segments(path: &str) -> Cow<'_, str> {
    if !path.contains(['.', '%']) || path.split('/').all(|segment| count_dots(segment) == 0) {
        return path.into();
    }
    let mut segments = Vec::new();
    let mut dot_count = 0;
    for segment in path.split('/').skip(1) {
        dot_count = count_dots(segment);
        match dot_count {
            0 => segments.push(segment),
            1 => {}
            _ => drop(segments.pop()),
        }
    }
    if dot_count > 0 {
        segments.push("");
    }
    format!("/{}", segments.join("/")).into()
}

/// Returns 1 for `.`, 2 for `..`, and 0 for any other segment.
fn count_dots(segment: &str) -> usize {
    let decodes_to = |text: &[u8]| percent_decode(segment.as_bytes()).eq(text.iter().copied());
    if decodes_to(b"..") {
        2
    } else {
        usize::from(decodes_to(b"."))
    }
}

/// Returns the most lenient interpretation of `path`: decoded, in lower case, with `\` as `/`, and
/// without empty or `.` segments, parameters or a trailing slash.
pub fn normalize_path(path: &str) -> Result<Cow<'_, str>, AmbiguousPath> {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'/' | b'-' | b'_');
    if path.bytes().all(is_plain) && !path.contains("//") {
        return Ok(path.trim_end_matches('/').into());
    }
    let decoded = decode_repeatedly(path)?;
    let mut normalized = String::with_capacity(decoded.len());
    for segment in decoded.split(['/', '\\']) {
        match (segment.split([';', '?', '#', '\0']).next()).map_or("", str::trim) {
            ".." => return Err(AmbiguousPath::HiddenParentSegment),
            "" | "." => {}
            name => {
                normalized.push('/');
                normalized.extend(name.chars().flat_map(char::to_lowercase));
            }
        }
    }
    Ok(normalized.into())
}

/// [`normalize_path`] for servers such as Tomcat, which strip parameters before they decode, and
/// with them any encoded slash that they contain. Returns `None` if `path` has no parameters.
pub(super) fn normalize_without_parameters(path: &str) -> Result<Option<String>, AmbiguousPath> {
    if !path.contains(';') {
        return Ok(None);
    }
    let names: Vec<&str> = (path.split('/'))
        .filter_map(|segment| segment.split(';').next())
        .collect();
    Ok(Some(normalize_path(&names.join("/"))?.into_owned()))
}

fn decode_repeatedly(path: &str) -> Result<String, AmbiguousPath> {
    let mut bytes = path.as_bytes().to_vec();
    for _ in 0..=MAX_ENCODING_DEPTH {
        match percent_decode(&bytes).into() {
            Cow::Borrowed(decoded) => return Ok(String::from_utf8_lossy(decoded).into_owned()),
            Cow::Owned(decoded) => bytes = decoded,
        }
    }
    Err(AmbiguousPath::EncodingTooDeep)
}

/// Returns the form in which clients send `path`: characters that a URI cannot contain are
/// percent-encoded, and hexadecimal digits are in upper case. Every server treats it as `path`.
pub(super) fn to_wire_form(path: &str) -> Cow<'_, str> {
    const EXCLUDED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'^')
        .add(b'`')
        .add(b'|');
    let mut encoded: Cow<'_, str> = percent_encoding::utf8_percent_encode(path, EXCLUDED).into();
    if path.contains('%') {
        let text = encoded.to_mut();
        let offsets: Vec<usize> = text.match_indices('%').map(|(offset, _)| offset).collect();
        for offset in offsets {
            if let Some(digits) = text.get_mut(offset + 1..offset + 3)
                && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
            {
                digits.make_ascii_uppercase();
            }
        }
    }
    encoded
}

/// Returns `true` if the segments of `path` start with those of `prefix`, which has no trailing slash.
pub(super) fn has_prefix(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn remove_dot_segments_follows_rfc_3986() {
        for (path, expected) in [
            ("/a/b/../c", "/a/c"),
            ("/a/./b/.", "/a/b/"),
            ("/../../a", "/a"),
            ("/a/%2E%2e/b", "/b"),
            ("/a/..", "/"),
            ("/a//b/.../c.d", "/a//b/.../c.d"),
        ] {
            assert_eq!(remove_dot_segments(path), expected);
        }
    }

    #[test]
    fn normalize_path_with_hidden_parent_segment_fails() {
        for path in [
            "/a/..%2fb",
            "/a/..;/b",
            "/a\\..\\b",
            "/a/%252e%252e/b",
            "/a/..%00/b",
        ] {
            let expected = Err(AmbiguousPath::HiddenParentSegment);
            assert_eq!(
                normalize_path(&remove_dot_segments(path)),
                expected,
                "{path}"
            );
        }
        let expected = Err(AmbiguousPath::EncodingTooDeep);
        assert_eq!(normalize_path("/%2525252561"), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(430), ..Default::default() })]

        #[test]
        fn normalize_path_of_equivalent_forms_is_equal(
            path in "(/|//|/\\./|/x/\\.\\./)(a|A|%61|%2541)(;v=1)?(/|%2[fF]|\\\\|//|%2F\\.%2F)(b|B|%62)(/|/\\.|;|%20|%00)?"
        ) {
            let resolved = remove_dot_segments(&path);
            prop_assert_eq!(normalize_path(&resolved), Ok("/a/b".into()));
        }

        #[test]
        fn remove_dot_segments_is_idempotent(path in "(/(a|\\.|\\.\\.|%2e|)){1,8}") {
            let resolved = remove_dot_segments(&path);
            prop_assert_eq!(remove_dot_segments(&resolved), &*resolved);
        }

        #[test]
        fn to_wire_form_keeps_normalized_path(path in "(/(a|é| |%c3%a9|%|%z|\\|)+){1,4}") {
            let encoded = to_wire_form(&path);
            prop_assert_eq!(normalize_path(&encoded), normalize_path(&path));
        }
    }
}
