//! Reports failures of the system that no caller can be told of.

pub(super) fn log_warning(message: std::fmt::Arguments<'_>) {
    cfg_select! {
        feature = "tracing" => { tracing::warn!(target: "vcore", "{message}") }
        _ => {
            use std::io::Write;
            // If standard error is closed too, there is nowhere left to report to.
            let _ = writeln!(std::io::stderr(), "vcore: {message}");
        }
    }
}
