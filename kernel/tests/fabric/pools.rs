//! Pools, and scaling within them.

use std::assert_matches;

use vcore::fabric::{Cause, Limits, NodeSize, Refusal, SetupError, Size, Sku, WorkspaceRules};

use crate::support::*;

#[test]
fn invalid_pool_returns_matching_error() {
    let f8 = create_capacity(Sku::F8);
    f8.set_bursting(false);
    let get_error = |size, min, max| f8.pool(size, min, max).unwrap_err();
    assert_matches!(
        get_error(NodeSize::XXLarge, 1, 1),
        SetupError::PoolNeverStarts {
            needed: 64,
            limit: 48,
            ..
        }
    );
    assert_matches!(
        get_error(NodeSize::Medium, 3, 4),
        SetupError::PoolNeverStarts {
            needed: 24,
            limit: 16,
            ..
        }
    );
    assert_matches!(
        get_error(NodeSize::Medium, 1, 7),
        SetupError::PoolTooLarge { most: 6, .. }
    );
    for (min, max) in [(0, 1), (3, 2), (1, 201), (u32::MAX, u32::MAX)] {
        assert_matches!(
            get_error(NodeSize::Small, min, max),
            SetupError::PoolNodes { .. }
        );
    }
}

#[test]
fn elastic_job_scales_in_steps_from_its_minimum() {
    let (f8, size) = (create_capacity(Sku::F8), Size::elastic(5, 100, 6));
    let mut job = f8.start_job(size);
    assert_eq!((job.scale_up_fully(), job.cores()), (7, 47));
    assert_eq!((job.scale_down(100), job.cores()), (7, 5));
    assert_eq!(
        f8.add_workspace("team", RESERVE_MAXIMUM)
            .unwrap()
            .cores_needed(size),
        47
    );
    assert_eq!(f8.start_job(Size::elastic(2, 0, 0)).scale_up_fully(), 0);
    assert_eq!(
        f8.expect_refusal(Size::elastic(u32::MAX, 0, u32::MAX))
            .cause(),
        Cause::TooLarge
    );
}

#[test]
fn starter_pool_without_sku_fits_ceiling() {
    let nodes = |limits: Limits| {
        create_capacity(limits)
            .starter_pool()
            .map(|pool| pool.max_nodes())
    };
    assert_eq!(nodes(Limits::autoscale(2048)), Ok(10));
    assert_eq!(nodes(create_custom_limits(20, 0)), Ok(2));
    assert!(nodes(create_custom_limits(7, 0)).is_err());
}

#[test]
fn pool_job_scales_by_whole_nodes_within_bounds() {
    let f8 = create_capacity(Sku::F8);
    let mut job = f8.start_job(f8.pool(NodeSize::Medium, 2, 5).unwrap());
    let other = f8.start_job(12);

    assert_eq!(job.scale_up(3).unwrap_err().cause(), Cause::NoFreeCores);
    assert_eq!(job.nodes(), 2);
    assert_eq!((job.scale_up_fully(), job.cores()), (2, 32));
    drop(other);
    assert_eq!((job.scale_up_fully(), job.cores()), (1, 40));
    for nodes in [1, u32::MAX] {
        let denied = job.scale_up(nodes).unwrap_err();
        assert_eq!(denied.cause(), Cause::PoolAtMaximum);
    }

    let mut waiting = f8.queue_job(32);
    assert_eq!((job.scale_down(u32::MAX), job.nodes()), (3, 2));
    assert_eq!(expect_grant(&mut waiting).cores(), 32);
}

#[test]
fn plain_job_scales_by_single_cores() {
    let f8 = create_capacity(Sku::F8);
    let mut job = f8.start_job(5);
    assert_eq!(job.scale_up(u32::MAX).unwrap_err().cause(), Cause::TooLarge);
    assert_eq!(job.scale_up_fully(), 43);
    assert_eq!((job.scale_down(100), job.cores()), (47, 1));
}

#[test]
fn job_cap_below_node_size_allows_one_node() {
    let f2 = create_capacity(Sku::F2);
    f2.set_bursting(false);
    let mut job = f2.start_job(f2.pool(NodeSize::Medium, 1, 2).unwrap());
    let over = Refusal::OverJobCap { needed: 16, cap: 8 };
    assert_eq!(job.scale_up(1), Err(over));
    assert_eq!(
        f2.expect_refusal(5),
        Refusal::OverJobCap { needed: 5, cap: 4 }
    );
}

#[test]
fn reserve_maximum_under_lower_limit_reserves_reachable_nodes() {
    let f64 = create_capacity(Sku::F64);
    let pool = f64.pool(NodeSize::Large, 2, 24).unwrap();
    let reserving = f64.add_workspace("reserving", RESERVE_MAXIMUM).unwrap();
    let ceiling = Some(100);
    let limited = f64.add_workspace(
        "limited",
        WorkspaceRules {
            ceiling,
            ..RESERVE_MAXIMUM
        },
    );

    assert_eq!(reserving.start_job(pool).cores(), 384);
    assert_eq!(reserving.start_job(5).cores(), 5);
    assert_eq!(limited.unwrap().start_job(pool).cores(), 96);
    f64.set_bursting(false);
    assert_eq!(reserving.cores_needed(pool), 128);
    f64.set_sku(Sku::F8).unwrap();
    assert_eq!(reserving.expect_refusal(pool).cause(), Cause::TooLarge);
}
