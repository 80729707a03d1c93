//! Streams the records out of JSON: lists, JSON Lines, and pages of Livy sessions.

mod records;

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use self::records::RecordBuilder;
use super::collector::Collector;
use super::error::{ErrorKind, Limit, ReadError};
use super::text::{BUFFER_BYTES, RecordLength, TextReader};

/// The keys under which a page or a saved response has its records.
const LIST_KEYS: [&str; 11] = [
    "value",
    "responses",
    "200",
    "body",
    "text",
    "data",
    "records",
    "jobs",
    "rows",
    "items",
    "results",
];
const MAX_EMPTY_RECORDS: u64 = 1_000_000;

/// Returns `true` if `head` starts with an object or a list of objects.
pub fn is_json(head: &str) -> bool {
    let content = head.trim_start_matches(|c: char| c.is_whitespace() || c == '[');
    content.starts_with(['{', ']']) || content.is_empty()
}

/// Reads any number of concatenated documents.
pub fn read_rows(text: TextReader, collector: &mut Collector) -> Result<(), ReadError> {
    let line = Cell::new(1);
    let mut state = ParserState {
        records: RecordBuilder::new(collector),
        record_length: text.get_record_length(),
        line: &line,
        path: String::new(),
        has_list: false,
        empty_record_count: 0,
        error: None,
    };
    let mut json = serde_json::Deserializer::from_reader(LineCounter {
        text: BufReader::with_capacity(BUFFER_BYTES, text),
        line: &line,
    });
    // `end` succeeds only at the end of the text.
    while json.end().is_err() {
        if let Err(error) = state.create_seed(Role::Document).deserialize(&mut json) {
            return Err(state
                .error
                .unwrap_or_else(|| convert_error(error, line.get())));
        }
    }
    state.records.finish_records(state.has_list)
}

fn convert_error(error: serde_json::Error, line: u64) -> ReadError {
    if error.is_io() {
        ErrorKind::from(io::Error::from(error)).at_line(line)
    } else if error.to_string().starts_with("recursion limit") {
        ErrorKind::from(Limit::JsonDepth).at_line(line)
    } else {
        ErrorKind::Json(error).into()
    }
}

/// Yields one byte per read, as serde_json requests them, and tracks the line number.
struct LineCounter<'a> {
    text: BufReader<TextReader<'a>>,
    line: &'a Cell<u64>,
}

impl Read for LineCounter<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(slot)) = (self.text.fill_buf()?.first(), buffer.first_mut()) else {
            return Ok(0);
        };
        self.text.consume(1);
        if byte == b'\n' {
            self.line.update(|line| line + 1);
        }
        *slot = byte;
        Ok(1)
    }
}

struct ParserState<'a> {
    records: RecordBuilder<'a>,
    record_length: RecordLength,
    line: &'a Cell<u64>,
    /// The keys from the current record to the current value, joined by `.`.
    path: String,
    has_list: bool,
    empty_record_count: u64,
    /// The error that aborted the parser, which serde can only carry as text.
    error: Option<ReadError>,
}

impl<'a> ParserState<'a> {
    fn create_seed(&mut self, role: Role) -> ValueSeed<'_, 'a> {
        self.record_length.reset_length();
        ValueSeed { state: self, role }
    }

    fn abort_parser<E: de::Error>(&mut self, error: ReadError) -> E {
        self.error = Some(error);
        E::custom("aborted")
    }

    fn count_empty_record<E: de::Error>(&mut self) -> Result<(), E> {
        self.empty_record_count += 1;
        if self.empty_record_count > MAX_EMPTY_RECORDS {
            let kind = ErrorKind::from(Limit::EmptyRecordCount);
            return Err(self.abort_parser(kind.at_line(self.line.get())));
        }
        Ok(())
    }

    /// Reads an object that is a record, or a wrapper of a list of records.
    fn read_object<'de, A: MapAccess<'de>>(
        &mut self,
        mut entries: A,
        role: Role,
    ) -> Result<(), A::Error> {
        let (line, previous_count) = (self.line.get(), self.records.record_count);
        let mut is_wrapper = false;
        self.records.clear_fields();
        self.path.clear();
        while entries
            .next_key_seed(self.create_seed(Role::Key))?
            .is_some()
        {
            let is_list_key = LIST_KEYS
                .iter()
                .any(|key| key.eq_ignore_ascii_case(&self.path));
            // A list item can be a page too, but then no field of a job precedes its list.
            let can_be_wrapper = || match role {
                Role::Document => !self.records.has_submit_time(),
                _ => self.records.is_blank(),
            };
            if self.path == "errorCode" && self.records.is_blank() {
                if let serde_json::Value::String(code) = entries.next_value()? {
                    return Err(self.abort_parser(ErrorKind::FabricError(code).at_line(line)));
                }
            } else if is_list_key && can_be_wrapper() {
                is_wrapper = true;
                entries.next_value_seed(self.create_seed(Role::Document))?;
            } else {
                entries.next_value_seed(self.create_seed(Role::Field))?;
            }
            self.path.clear();
        }
        let has_nested_records = self.records.record_count > previous_count;
        if has_nested_records || is_wrapper && !self.records.has_submit_time() {
            self.has_list = true;
            self.records.clear_fields();
            return Ok(());
        }
        if self.records.is_blank() {
            self.count_empty_record()?;
            // A list item without fields is still a row, so that it is counted as skipped.
            if role == Role::Document {
                return Ok(());
            }
        }
        let result = self.records.emit_record(line);
        result.map_err(|error| self.abort_parser(error))
    }
}

/// The position of a JSON value, which determines how it is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A top-level value, or the value of one of `LIST_KEYS`.
    Document,
    /// An item of a list of records.
    ListItem,
    /// A key, which is appended to the path.
    Key,
    /// A field of a record. A nested object is flattened.
    Field,
    /// A value that is only validated.
    Ignored,
}

struct ValueSeed<'s, 'a> {
    state: &'s mut ParserState<'a>,
    role: Role,
}

impl ValueSeed<'_, '_> {
    fn visit_scalar<E: de::Error>(self, value: impl fmt::Display) -> Result<(), E> {
        match self.role {
            Role::Field => self.state.records.set_field(&self.state.path, value),
            Role::ListItem => self.state.count_empty_record()?,
            Role::Document | Role::Key | Role::Ignored => {}
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ValueSeed<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! forward_to_visit_scalar {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $scalar) -> Result<(), E> {
            self.visit_scalar(value)
        }
    )*};
}

impl<'de> Visitor<'de> for ValueSeed<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    forward_to_visit_scalar! { visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64) }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.visit_scalar("")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if self.role == Role::Key {
            self.state.path.push_str(text);
        }
        self.visit_scalar(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { state, role } = self;
        let item_role = match role {
            Role::Document | Role::ListItem => Role::ListItem,
            _ => Role::Ignored,
        };
        state.has_list |= item_role == Role::ListItem;
        state.create_seed(role).visit_scalar("")?;
        while items
            .next_element_seed(state.create_seed(item_role))?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self { state, role } = self;
        if matches!(role, Role::Document | Role::ListItem) {
            return state.read_object(entries, role);
        }
        let prefix_length = state.path.len();
        state.path.push('.');
        while entries
            .next_key_seed(state.create_seed(Role::Key))?
            .is_some()
        {
            entries.next_value_seed(state.create_seed(role))?;
            state.path.truncate(prefix_length + 1);
        }
        state.path.truncate(prefix_length);
        Ok(())
    }
}
