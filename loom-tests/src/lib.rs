//! Settings that the concurrency checks share. `docs/verification.md` describes the checks.

/// Returns `deep` if `VCORE_DEEP` is set, and otherwise `default`.
pub fn select_by_depth<T>(default: T, deep: T) -> T {
    match std::env::var_os("VCORE_DEEP") {
        Some(_) => deep,
        None => default,
    }
}

/// Prints `report` with the name of the running test, for `cargo test -- --show-output`.
pub fn print_report(report: impl std::fmt::Display) {
    let thread = std::thread::current();
    println!("{}: {report}", thread.name().unwrap_or_default());
}
