//! Excel workbooks.

use std::assert_matches;
use std::io::{Cursor, Write};

use vcore_planner::history::{ErrorKind, ValueError};
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::support::*;

/// Style 1 is a date and time, 2 is `[h]:mm:ss` and 3 is `h:mm:ss`.
const STYLES: &str = r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="46"/><xf numFmtId="21"/></cellXfs></styleSheet>"#;
const RELATIONSHIP_TYPES: &str =
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const HEADER: [(&str, &str); 3] = [("B3", "submit"), ("C3", "duration"), ("D3", "cores")];

/// Each cell is a reference and a value: text, a number, or `number@style`.
fn build_workbook(sheets: &[Vec<(&str, &str)>]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add_entry = |name: &str, xml: &str| {
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let (mut sheet_list, mut relationships) = (String::new(), String::new());
    for (index, cells) in sheets.iter().enumerate() {
        sheet_list += &format!(r#"<sheet name="S{index}" sheetId="{index}" r:id="r{index}"/>"#);
        relationships += &format!(
            r#"<Relationship Id="r{index}" Type="{RELATIONSHIP_TYPES}/worksheet" Target="worksheets/{index}.xml"/>"#
        );
        let cells: String = cells.iter().map(format_cell).collect();
        add_entry(
            &format!("xl/worksheets/{index}.xml"),
            &format!("<worksheet><sheetData><row>{cells}</row></sheetData></worksheet>"),
        );
    }
    add_entry(
        "_rels/.rels",
        &format!(
            r#"<Relationships><Relationship Id="r" Type="{RELATIONSHIP_TYPES}/officeDocument" Target="xl/workbook.xml"/></Relationships>"#
        ),
    );
    add_entry(
        "xl/workbook.xml",
        &format!(
            r#"<workbook xmlns:r="{RELATIONSHIP_TYPES}"><sheets>{sheet_list}</sheets></workbook>"#
        ),
    );
    add_entry(
        "xl/_rels/workbook.xml.rels",
        &format!("<Relationships>{relationships}</Relationships>"),
    );
    add_entry("xl/styles.xml", STYLES);
    archive.finish().unwrap().into_inner()
}

fn format_cell(&(reference, value): &(&str, &str)) -> String {
    let (number, style) = value.split_once('@').unwrap_or((value, "0"));
    match number.parse::<f64>() {
        Ok(_) => format!(r#"<c r="{reference}" s="{style}"><v>{number}</v></c>"#),
        Err(_) => format!(r#"<c r="{reference}" t="inlineStr"><is><t>{value}</t></is></c>"#),
    }
}

#[test]
fn workbook_with_formatted_cells_reads_every_table() {
    let first_rows = [("B4", "45689.333333333336@1"), ("C4", "1.5@2"), ("D4", "8")];
    let second_rows = [
        ("B4", "45690.333333333336@1"),
        ("C4", "0.0625@3"),
        ("D4", "4"),
        ("B9", "45691@1"),
    ];
    let history = read_history(build_workbook(&[
        vec![("A1", "Notes"), ("XFD1048576", "far away")],
        [&[("A1", "Title")][..], &HEADER, &first_rows].concat(),
        [&HEADER[..], &second_rows].concat(),
    ]));
    assert_eq!(
        list_jobs(&history),
        [(START, 129_600.0, 8), (START + 86_400.0, 5400.0, 4)]
    );
    assert_eq!(list_skipped(&history)[0].1, [9]);
}

#[test]
fn workbook_with_invalid_cell_gives_sheet_and_row() {
    let rows = [("B7", "0"), ("C7", "-5"), ("D7", "8")];
    let error = read_error(build_workbook(&[[HEADER, rows].concat()]));
    assert_eq!(error.file.as_deref(), Some("file[S0]"));
    assert_eq!(get_value_error(error), (7, ValueError::Negative));
    assert_matches!(
        read_error(build_workbook(&[HEADER[..1].to_vec()])).kind,
        ErrorKind::MissingColumns { .. }
    );
}

#[test]
fn workbook_number_is_ambiguous_only_as_text() {
    let build = |duration| {
        build_workbook(&[[HEADER, [("B4", "0"), ("C4", duration), ("D4", "8")]].concat()])
    };
    assert_eq!(list_jobs(&read_history(build("1.234")))[0].1, 1.234);
    assert_eq!(
        get_value_error(read_error(build(" 3.600"))),
        (4, ValueError::AmbiguousDecimalMark)
    );
}
