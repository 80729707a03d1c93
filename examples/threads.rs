//! Six threads share eight cores and two queue slots, with no async runtime.
//!
//! ```sh
//! cargo run -p vcore-examples --example threads
//! ```

use std::thread;
use std::time::Duration;

use vcore::{ConfigError, Gate, Refused};

fn main() -> Result<(), ConfigError> {
    let gate = Gate::builder(8, 2).expiry(Duration::from_secs(5)).build()?;
    thread::scope(|scope| {
        for job in 1..=6 {
            let gate = &gate;
            scope.spawn(move || match run_job(gate, 4) {
                Ok(()) => println!("job {job} is done"),
                Err(refused) => println!("job {job} was refused: {refused}"),
            });
        }
    });
    Ok(())
}

fn run_job(gate: &Gate, cores: u32) -> Result<(), Refused> {
    let _permit = gate.submit(cores)?.wait()?;
    thread::sleep(Duration::from_millis(200));
    Ok(())
}
