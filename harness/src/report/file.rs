//! An output file that is checked against the input files.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// An open output file. Create it before the computation, so that an invalid path fails early.
pub struct OutputFile {
    file: File,
    path: PathBuf,
}

impl OutputFile {
    /// Creates or truncates the file, unless it is one of `inputs`. The input `-` is standard input.
    pub fn create<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        ensure!(
            !inputs.into_iter().any(|input| would_overwrite(path, input)),
            "{} is an input or another output, and would be overwritten",
            path.display()
        );
        Ok(Self {
            file: File::create(path).with_context(|| describe_write_error(path))?,
            path: path.to_owned(),
        })
    }

    /// Calls `write_contents` with the file, and adds the path to any error.
    pub fn write(self, write_contents: impl FnOnce(File) -> Result<()>) -> Result<()> {
        write_contents(self.file).with_context(|| describe_write_error(&self.path))
    }
}

fn describe_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn would_overwrite(output: &Path, input: &Path) -> bool {
    let is_stdin = input == Path::new("-");
    let input = if is_stdin {
        Path::new("/dev/stdin")
    } else {
        input
    };
    // Only regular files are compared: opening a pipe could block or consume it.
    input.is_file() && output.is_file() && same_file::is_same_file(input, output).unwrap_or(false)
}
