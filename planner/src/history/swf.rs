//! The Standard Workload Format: one job per line, in 18 fields.

use std::io::{BufRead, BufReader};

use vcore::fabric::Trigger;

use super::cell::number::parse_plain_number;
use super::cell::range::{validate_count, validate_duration, validate_time};
use super::collector::Collector;
use super::error::{ErrorKind, ReadError, ValueError};
use super::row::{Identity, JobRow, JobSize, Row};
use super::text::{BUFFER_BYTES, TextReader};

const FIELD_COUNT: usize = 18;
const MISSING_VALUE: f64 = -1.0;

/// A field's number, from 1, and its name.
type Field = (usize, &'static str);
const SUBMIT_TIME: Field = (2, "submit time");
const RUN_TIME: Field = (4, "run time");
const ALLOCATED_PROCESSORS: Field = (5, "allocated processors");
const REQUESTED_PROCESSORS: Field = (8, "requested processors");

/// Returns `true` if the first line that is not a comment is a valid job.
pub fn is_swf(head: &str) -> bool {
    find_first_line(head).is_some_and(|line| parse_line(line).is_ok())
}

/// Returns `true` if text that matches no format is most likely an invalid SWF log.
pub fn resembles_swf(head: &str) -> bool {
    let mut words = find_first_line(head).unwrap_or("").split_ascii_whitespace();
    // A single number is more likely the first cell of a row with semicolons.
    words.clone().count() != 1 && words.all(|word| parse_plain_number(word).is_ok())
}

pub fn read_rows(text: TextReader, collector: &mut Collector) -> Result<(), ReadError> {
    let record_length = text.get_record_length();
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, text);
    let mut buffer = String::new();
    for line in 1.. {
        buffer.clear();
        let byte_count = reader.read_line(&mut buffer);
        if byte_count.map_err(|error| ErrorKind::from(error).at_line(line))? == 0 {
            break;
        }
        record_length.reset_length();
        let fields = strip_comment(&buffer);
        if !fields.is_empty() {
            let row = parse_line(fields).map_err(|kind| kind.at_line(line))?;
            collector.add_row(&Row::Job(row), line)?;
        }
    }
    Ok(())
}

fn find_first_line(head: &str) -> Option<&str> {
    head.lines()
        .map(strip_comment)
        .find(|line| !line.is_empty())
}

fn strip_comment(line: &str) -> &str {
    let length = memchr::memchr(b';', line.as_bytes()).unwrap_or(line.len());
    line[..length].trim()
}

/// Returns the fields of a trimmed line, up to the last one that is read.
fn split_fields(line: &str) -> Result<[&str; REQUESTED_PROCESSORS.0], ErrorKind> {
    // The start and the end of each field. The loop has no branch that depends on the text. It
    // wraps around only if the line has too many fields.
    let mut offsets = [0; 64];
    let (mut offset_count, mut is_in_field) = (0, false);
    for (index, byte) in line.bytes().enumerate() {
        offsets[offset_count % offsets.len()] = index;
        offset_count += usize::from(is_in_field != (byte > b' '));
        is_in_field = byte > b' ';
    }
    match offset_count.div_ceil(2) {
        FIELD_COUNT => Ok(std::array::from_fn(|index| {
            &line[offsets[2 * index]..offsets[2 * index + 1]]
        })),
        found => Err(ErrorKind::FieldCount {
            expected: FIELD_COUNT,
            found,
        }),
    }
}

fn parse_line(line: &str) -> Result<JobRow<'_>, ErrorKind> {
    let fields = split_fields(line)?;
    let cores = match parse_field(&fields, ALLOCATED_PROCESSORS, validate_count)? {
        None => parse_field(&fields, REQUESTED_PROCESSORS, validate_count)?,
        allocated => allocated,
    };
    Ok(JobRow {
        submit: parse_field(&fields, SUBMIT_TIME, validate_time)?,
        duration: parse_field(&fields, RUN_TIME, validate_duration)?,
        size: cores.map(JobSize::fixed),
        trigger: Trigger::BACKGROUND,
        workspace: "",
        id: fields[0],
        capacity_id: "",
        identity: Identity::Fields,
        has_ended: true,
        is_refusal: false,
        application: None,
    })
}

fn parse_field<T>(
    fields: &[&str],
    (number, name): Field,
    validate: impl Fn(f64) -> Result<T, ValueError>,
) -> Result<Option<T>, ErrorKind> {
    let text = fields[number - 1];
    let result = match parse_plain_number(text) {
        Ok(MISSING_VALUE) => return Ok(None),
        parsed => parsed.and_then(validate),
    };
    result.map(Some).map_err(|cause| ErrorKind::Value {
        column: format!("column {number} ({name})"),
        value: text.to_owned(),
        cause,
    })
}
