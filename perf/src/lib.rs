//! Side-by-side runs of vcore and its peers. Each binary of this package measures one area.

pub mod compare;
pub mod remote_release;
pub mod traffic;

pub use vcore_comparison::workers;
