//! Decodes a file into UTF-8 with LF line endings, and bounds the length of its records.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::error::Limit;

/// The maximum length of a line, a CSV row or a JSON string.
const MAX_RECORD_BYTES: usize = 1 << 20;
/// The length of the prefix from which the encoding, the format and the header are detected.
const HEAD_BYTES: u64 = 256 << 10;
/// The buffer size for a parser of a [`TextReader`].
pub const BUFFER_BYTES: usize = 64 << 10;

/// A file's text. Fails if a parser reads more than [`MAX_RECORD_BYTES`] within one record.
pub struct TextReader<'a> {
    source: Box<dyn Read + 'a>,
    record_length: RecordLength,
    is_at_end: bool,
}

/// The number of bytes read since the last record boundary.
#[derive(Clone, Default)]
pub struct RecordLength(Rc<Cell<usize>>);

impl RecordLength {
    /// Marks a record boundary.
    pub fn reset_length(&self) {
        self.0.set(0);
    }
}

impl<'a> TextReader<'a> {
    /// Returns a copy of the text's prefix, and a reader of the whole text with a final LF.
    pub fn open_text(bytes: impl Read + 'a) -> io::Result<(String, Self)> {
        let (start, bytes) = peek_bytes(bytes, HEAD_BYTES)?;
        let source = DecodeReaderBytesBuilder::new()
            .encoding(Some(detect_encoding(&start)))
            .bom_override(true)
            .build_with_buffer(bytes, vec![0; BUFFER_BYTES])?;
        let lines = NewlineNormalizer {
            source: source.chain(&b"\n"[..]),
            follows_cr: false,
        };
        let (head, source) = peek_bytes(lines, HEAD_BYTES)?;
        let text = Self {
            source: Box::new(source),
            record_length: RecordLength::default(),
            is_at_end: false,
        };
        Ok((String::from_utf8_lossy(&head).into_owned(), text))
    }

    /// Returns `true` if the last read returned 0 bytes.
    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Returns the handle with which a parser marks record boundaries.
    pub fn get_record_length(&self) -> RecordLength {
        self.record_length.clone()
    }
}

impl Read for TextReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.record_length.0.get();
        if length > MAX_RECORD_BYTES {
            return Err(io::Error::other(Limit::RecordLength));
        }
        let byte_count = self.source.read(buffer)?;
        self.record_length.0.set(length + byte_count);
        self.is_at_end = byte_count == 0;
        Ok(byte_count)
    }
}

/// Excel saves plain CSV in a Windows code page, and does not say which.
fn detect_encoding(start: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(start, (start.len() as u64) < HEAD_BYTES);
    detector.guess(None, Utf8Detection::Allow)
}

/// Returns the first `length` bytes, and a reader that still has them.
pub fn peek_bytes(mut source: impl Read, length: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    source.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(source)))
}

/// Converts CRLF and CR to LF, so that every parser counts lines as an editor does.
struct NewlineNormalizer<R> {
    source: R,
    follows_cr: bool,
}

impl<R: Read> Read for NewlineNormalizer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let byte_count = self.source.read(buffer)?;
            if !self.follows_cr && !buffer[..byte_count].contains(&b'\r') {
                return Ok(byte_count);
            }
            let mut output_length = 0;
            for index in 0..byte_count {
                let byte = buffer[index];
                buffer[output_length] = if byte == b'\r' { b'\n' } else { byte };
                output_length += usize::from(!(self.follows_cr && byte == b'\n'));
                self.follows_cr = byte == b'\r';
            }
            // A read that yields only the LF of a CRLF must not return 0.
            if output_length > 0 || byte_count == 0 {
                return Ok(output_length);
            }
        }
    }
}
