//! Compiles and runs the Rust blocks of every page in `docs/`. `fleet.md` needs the `etcd` feature.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
