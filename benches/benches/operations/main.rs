//! Every public operation, timed alone. Run `cargo bench -p vcore-benches`.

mod capacity;
mod gate;
mod peers;
mod support;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion::criterion_group!(
    operations,
    peers::bench_cycles,
    gate::bench_admission,
    gate::bench_permits,
    gate::bench_control,
    gate::bench_queue,
    gate::bench_policies,
    capacity::bench_capacity,
);
criterion::criterion_main!(operations);
