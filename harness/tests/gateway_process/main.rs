//! `vcore gateway` as a process: flags, signals, logs, exit status and the admin commands.
//! The library's behaviour is tested in the `vcore-gateway` package.
#![cfg(unix)]

mod commands;
mod deploy;
mod flags;
mod livy;
mod process;
mod support;
