//! A revocation that spans two activations of one cache.

use vcore_verify::Consistency::Linearizable;
use vcore_verify::Operation::*;

use crate::adapter::Sharding;
use crate::states::{self, SHORT_JOB};
use crate::support::check_scripts_with;

/// The revoker has read the first activation's count when the owner starts to revoke the second.
#[test]
fn late_revoker_cannot_finalize_next_activation() {
    let owner = [&[Snapshot][..], &SHORT_JOB, &[Drop(1), Snapshot]].concat();
    let script = states::build_cache_active()
        .add_thread(owner)
        .add_thread([Snapshot]);
    check_scripts_with(Sharding::Enabled, [script], 2, Linearizable);
}
