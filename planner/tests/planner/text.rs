//! Encodings, compression, limits and damage, in every format.

use std::assert_matches;
use std::io::{self, Read, Write};

use flate2::write::GzEncoder;
use proptest::prelude::*;
use vcore_planner::history::{ErrorKind, HistoryReader, Limit, Note, ReadOptions};

use crate::support::*;

fn compress_bytes(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn file_in_any_encoding_gives_same_history() {
    for text in [CSV, SWF, LIVY] {
        let with_bom = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16_le: Vec<u8> = with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let utf16_be = with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let (front, back) = text.as_bytes().split_at(50);
        let in_two_members = [compress_bytes(front), compress_bytes(back)].concat();
        let expected = read_history(text);
        for bytes in [
            compress_bytes(&utf16_le),
            utf16_le,
            utf16_be,
            with_bom.into_bytes(),
            in_two_members,
        ] {
            let history = read_history(bytes);
            assert_eq!(history.jobs(), expected.jobs());
            assert_eq!(history.workspaces(), expected.workspaces());
            assert_eq!(history.notes(), expected.notes());
        }
    }
}

#[test]
fn file_in_windows_code_page_keeps_names() {
    for (encoding, [first, second]) in [
        (encoding_rs::WINDOWS_1252, ["Büro", "Vertrieb Süd"]),
        (encoding_rs::WINDOWS_1251, ["Продажи", "Финансы"]),
        (encoding_rs::SHIFT_JIS, ["営業データ", "経理データ"]),
    ] {
        let text = format!("submit;duration;cores;workspace\n0;60;8;{first}\n0;60;8;{second}");
        let history = read_history(encoding.encode(&text).0);
        assert_eq!(history.workspaces(), [first, second]);
    }
}

#[test]
fn workspace_name_with_undecodable_bytes_is_error() {
    let ascii = "submit,duration,cores,workspace\n".to_owned() + &"0,60,8,a\n".repeat(40_000);
    let error = read_error([ascii.as_bytes(), b"0,60,8,B\xfcro\n"].concat());
    assert_matches!(
        (error.line, error.kind),
        (Some(40_002), ErrorKind::UndecodableName(_))
    );
}

#[test]
fn unreadable_file_gives_cause() {
    assert_matches!(read_error(" \r\n").kind, ErrorKind::Empty);
    assert_matches!(read_error(b"i\0d\0").kind, ErrorKind::NotText);
    assert_matches!(read_error(b"PK\x03\x04").kind, ErrorKind::Workbook(_));
    let compressed = compress_bytes(CSV.as_bytes());
    assert_matches!(
        read_error(&compressed[..compressed.len() - 4]).kind,
        ErrorKind::Io(_)
    );
}

#[test]
fn file_with_only_skipped_rows_gives_reasons() {
    for text in [
        "submit,duration,cores\n2025-01-31 15:30,,8\n",
        "submit,duration,cores,outcome\n0,,8,refused\n",
        r#"{"submittedDateTime": "2025-01-31T15:30:00Z", "state": "NotStarted"}"#,
    ] {
        assert_matches!(read_error(text).kind, ErrorKind::NoJobs { notes, .. } if matches!(notes[0], Note::Skipped(_)));
    }
}

#[test]
fn input_past_limit_is_error() {
    let long = "x".repeat(1200 << 10);
    for (text, line, expected) in [
        (long.clone(), 1, Limit::HeaderPosition),
        (format!("{CSV}{long}"), 5, Limit::RecordLength),
        (format!("{SWF};{long}"), 5, Limit::RecordLength),
        (LIVY.replace("Succeeded", &long), 5, Limit::RecordLength),
        (
            LIVY.replacen("null", &"[".repeat(200), 1),
            2,
            Limit::JsonDepth,
        ),
        ("[".repeat(200), 1, Limit::JsonDepth),
    ] {
        let error = read_error(text);
        assert_eq!(error.line, Some(line));
        assert_matches!(error.kind, ErrorKind::Limit(limit) if limit == expected);
    }
}

#[test]
fn endless_list_of_empty_records_is_error() {
    struct EndlessList;

    impl Read for EndlessList {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let items = buffer.iter_mut().zip(b"[],0,".iter().cycle());
            let length = items.map(|(slot, byte)| *slot = *byte).count();
            // Pads the incomplete item at the end.
            buffer[length - length % 5..].fill(b' ');
            Ok(length)
        }
    }
    let input = b"{\"value\":[{},{},".chain(EndlessList);
    let error = HistoryReader::new(ReadOptions::default())
        .add_file("file", input)
        .unwrap_err();
    assert_matches!(error.kind, ErrorKind::Limit(Limit::EmptyRecordCount));
}

#[test]
fn json_line_longer_than_record_limit_is_read() {
    let page = format!(
        "{{\"value\": [], \"padding\": \"{}\"}}",
        "x".repeat(100_000)
    );
    assert_eq!(read_history(page.repeat(13) + LIVY).jobs().len(), 2);
}

proptest! {
    #![proptest_config(create_seeded_config(512))]

    #[test]
    fn corrupted_file_gives_jobs_or_one_line_error(
        text in prop::sample::select(vec![CSV, SWF, LIVY, include_str!("fixtures/capacity-metrics.csv"), include_str!("fixtures/sacct-steps.psv"), include_str!("fixtures/livy-high-concurrency.json")]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[-0-9.,;:/\"\\[{}e \n\r\té]{0,3}"), 1..4),
    ) {
        let mut bytes = text.as_bytes().to_vec();
        for (index, removed, inserted) in edits {
            let start = index.index(bytes.len() - removed);
            bytes.splice(start..start + removed, inserted.bytes());
        }
        match try_read(bytes, &ReadOptions::default()) {
            Ok(history) => prop_assert!(history.jobs().is_sorted_by_key(|job| job.submit)),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error:?}"),
        }
    }
}
