//! Assigns an index to each workspace name.

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;
use vcore::fabric::Capacity;

use crate::history::error::{ErrorKind, Limit};
use crate::history::names::fold_name;

/// Keeps a workspace index within `u16`.
const MAX_WORKSPACE_COUNT: usize = 65_535;
/// Bounds the memory for alternative spellings of the same names.
const MAX_CACHED_NAMES: usize = 4 * MAX_WORKSPACE_COUNT;

#[derive(Default)]
pub struct WorkspaceTable {
    pub names: Vec<String>,
    /// Keyed by the folded names, and by the names as written.
    indexes: HashMap<String, u16>,
    /// The index of the empty name, which is every job's in a file without workspaces.
    default_index: Option<u16>,
}

impl WorkspaceTable {
    pub fn intern_name(&mut self, name: &str) -> Result<u16, ErrorKind> {
        let known_index = match name {
            "" => self.default_index,
            _ => self.indexes.get(name).copied(),
        };
        known_index.map_or_else(|| self.intern_new_spelling(name), Ok)
    }

    #[cold]
    fn intern_new_spelling(&mut self, name: &str) -> Result<u16, ErrorKind> {
        let display_name: String = match name {
            "" => Capacity::DEFAULT_WORKSPACE.to_owned(),
            _ => name.nfc().collect(),
        };
        let folded_name = fold_name(&display_name);
        let index = match self.indexes.get(&folded_name) {
            Some(&index) => index,
            None => self.add_workspace(display_name)?,
        };
        self.indexes.insert(folded_name, index);
        if name.is_empty() {
            self.default_index = Some(index);
        } else if self.indexes.len() < MAX_CACHED_NAMES {
            self.indexes.insert(name.to_owned(), index);
        }
        Ok(index)
    }

    fn add_workspace(&mut self, name: String) -> Result<u16, ErrorKind> {
        if self.names.len() >= MAX_WORKSPACE_COUNT {
            return Err(Limit::WorkspaceCount.into());
        }
        // Distinct names can become equal once their bytes are replaced.
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return Err(ErrorKind::UndecodableName(name));
        }
        if name.chars().count() > Capacity::MAX_NAME_CHARS {
            return Err(Limit::WorkspaceNameLength.into());
        }
        self.names.push(name);
        Ok((self.names.len() - 1) as u16)
    }
}
