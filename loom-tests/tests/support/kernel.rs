// The gate's source files, at the root of a test as they are at the kernel's. The test supplies
// the backend, `sys`.

#[path = "../support/adapter.rs"]
mod adapter;
#[path = "../../../kernel/src/gate/mod.rs"]
#[allow(dead_code, unused_imports, reason = "parts serve the layers above")]
mod gate;
#[path = "../../../kernel/src/sync/mod.rs"]
#[allow(dead_code, unused_imports, reason = "parts serve the layers above")]
mod sync;
#[path = "../../../kernel/src/time/mod.rs"]
#[allow(dead_code, reason = "parts serve the layers above")]
mod time;
