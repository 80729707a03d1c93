// The kernel's shipping source, laid out at a test's root as it is at the kernel's. The test
// supplies `sys`.

extern crate self as arc_swap;
extern crate self as atomic_waker;
extern crate self as crossbeam_skiplist;
extern crate self as once_cell;

#[path = "../../../kernel/src/admission/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only parts are checked here")]
mod admission;
#[path = "../../../kernel/src/fabric/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only parts are checked here")]
mod fabric;
#[path = "../fabric_support/fixture.rs"]
mod fixture;
#[path = "../../../kernel/src/gate/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only parts are checked here")]
mod gate;
#[path = "../fabric_support/mocks.rs"]
mod mocks;
#[path = "../../../kernel/src/sync/mod.rs"]
#[allow(dead_code, reason = "only parts are checked here")]
mod sync;
#[path = "../../../kernel/src/time/mod.rs"]
#[allow(dead_code, reason = "only parts are checked here")]
mod time;

use gate::*;
use mocks::{ArcSwap, AtomicWaker, SkipMap, race};
