//! The recorded calls on one limiter, with their results and time intervals.

use std::fmt;
use std::time::Duration;

use crate::config::{Config, JobOptions, QueuePolicy};
use crate::limiter::Snapshot;
use crate::model::{JobId, Outcome};

/// A completed call with its result, or a violation that the recorder observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "variants and fields are named for `Limiter`'s")]
#[non_exhaustive]
pub enum Call {
    /// `try_acquire` if `held_cores` is 0, and otherwise `try_grow`.
    TryAcquire {
        job: JobId,
        cores: u32,
        held_cores: u32,
        outcome: Outcome,
    },
    Submit {
        job: JobId,
        cores: u32,
        options: JobOptions,
        outcome: Outcome,
    },
    /// A permit was dropped or shrunk.
    Release {
        job: JobId,
        cores: u32,
    },
    DropTicket {
        job: JobId,
        cores: u32,
    },
    Cancel {
        job: JobId,
        was_queued: bool,
    },
    Poll {
        job: JobId,
        outcome: Outcome,
    },
    SetCeiling(u32),
    SetShare(u32),
    SetQueueLimit(u32),
    Close,
    AdvanceClock(Duration),
    Snapshot(Snapshot),
    /// The job had left the queue and no call was in flight, but its latest waker was not woken.
    LostWakeUp(JobId),
    /// The job's use of its cores did not happen after their previous holder's.
    DataRace(JobId),
}

impl Call {
    /// Returns the job and the outcome that this call reports, if it reports one.
    pub fn get_outcome(self) -> Option<(JobId, Outcome)> {
        match self {
            Self::TryAcquire { job, outcome, .. }
            | Self::Submit { job, outcome, .. }
            | Self::Poll { job, outcome } => Some((job, outcome)),
            _ => None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TryAcquire {
                job,
                cores,
                held_cores,
                outcome,
            } => {
                let method = if held_cores == 0 {
                    "try_acquire"
                } else {
                    "try_grow"
                };
                write!(f, "job {job}: {method}({cores}) -> {outcome}")
            }
            Self::Submit {
                job,
                cores,
                options,
                outcome,
            } => write!(
                f,
                "job {job}: submit({cores}{}) -> {outcome}",
                format_options(options)
            ),
            Self::Release { job, cores } => write!(f, "job {job}: release({cores})"),
            Self::DropTicket { job, .. } => write!(f, "job {job}: drop(ticket)"),
            Self::Cancel { job, was_queued } => write!(f, "job {job}: cancel() -> {was_queued}"),
            Self::Poll { job, outcome } => write!(f, "job {job}: poll_ticket() -> {outcome}"),
            Self::SetCeiling(ceiling) => write!(f, "set_ceiling({ceiling})"),
            Self::SetShare(share) => write!(f, "set_share({share})"),
            Self::SetQueueLimit(limit) => write!(f, "set_queue_limit({limit})"),
            Self::Close => write!(f, "close()"),
            Self::AdvanceClock(duration) => write!(f, "advance_clock({duration:?})"),
            Self::Snapshot(snapshot) => write!(f, "read_snapshot() -> {snapshot:?}"),
            Self::LostWakeUp(job) => write!(f, "job {job}: left the queue, but was not woken"),
            Self::DataRace(job) => {
                write!(f, "job {job}: data race with another holder of its cores")
            }
        }
    }
}

/// Formats the options that differ from the default, each after a comma.
fn format_options(options: JobOptions) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let default = JobOptions::DEFAULT;
        if options.priority != default.priority {
            write!(f, ", {:?}", options.priority)?;
        }
        if let Some(expiry) = options.expiry {
            write!(f, ", expiry {expiry:?}")?;
        }
        if (options.tenant, options.weight) != (default.tenant, default.weight) {
            write!(
                f,
                ", tenant {} of weight {}",
                options.tenant, options.weight
            )?;
        }
        Ok(())
    })
}

/// A call, and the interval of logical time that contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// The index of the calling thread.
    pub thread: usize,
    /// A time no later than the invocation.
    pub start: u64,
    /// A time no earlier than the return.
    pub end: u64,
    /// The call.
    pub call: Call,
}

impl Event {
    /// Returns whether the call may have been in flight at any time in `start..=end`.
    pub(crate) fn overlaps_interval(&self, start: u64, end: u64) -> bool {
        self.start <= end && start <= self.end
    }
}

/// Every call on one limiter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct History {
    /// The limiter's initial settings.
    pub config: Config,
    /// Sorted by `start`, and in program order for each thread.
    pub events: Vec<Event>,
}

impl History {
    /// Returns whether any two calls overlapped.
    pub fn has_overlap(&self) -> bool {
        self.events.iter().any(|event| self.is_concurrent(event))
    }

    /// Returns whether any call reported `outcome` for `job`.
    pub fn contains_outcome(&self, job: JobId, outcome: Outcome) -> bool {
        let mut calls = self.events.iter().map(|event| event.call);
        calls.any(|call| call.get_outcome() == Some((job, outcome)))
    }

    /// Returns the calls of other threads that may have been in flight during `event`.
    pub(crate) fn find_concurrent(&self, event: &Event) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|other| {
            other.thread != event.thread && other.overlaps_interval(event.start, event.end)
        })
    }

    pub(crate) fn is_concurrent(&self, event: &Event) -> bool {
        self.find_concurrent(event).next().is_some()
    }

    /// Returns whether the event at `index` repeats the previous one's poll of a queued job.
    fn is_repeated_poll(&self, index: usize) -> bool {
        let [.., previous, event] = self.events[..=index] else {
            return false;
        };
        matches!(event.call, Call::Poll { .. })
            && (previous.thread, previous.call) == (event.thread, event.call)
    }

    /// Formats one call a line, without repeated polls. With `marked_index`, it marks that call and
    /// omits those that started after it returned.
    pub(crate) fn format_table(&self, marked_index: Option<usize>) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            writeln!(f, "{}", format_config(&self.config))?;
            write!(f, "  {:<9} thread  call", "time")?;
            let last_start = marked_index.map_or(u64::MAX, |index| self.events[index].end);
            let events = self.events.iter().enumerate();
            for (index, event) in events.filter(|(_, event)| event.start <= last_start) {
                let marker = if Some(index) == marked_index {
                    '>'
                } else if self.is_repeated_poll(index) {
                    continue;
                } else {
                    ' '
                };
                let interval = format!("{}..{}", event.start, event.end);
                write!(
                    f,
                    "\n{marker} {interval:<9} {:<7} {}",
                    event.thread, event.call
                )?;
            }
            Ok(())
        })
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.format_table(None).fmt(f)
    }
}

/// Formats the ceiling, and the other settings where they apply.
pub(crate) fn format_config(config: &Config) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        write!(f, "ceiling {}", config.ceiling)?;
        if config.queue_limit != u32::MAX {
            write!(f, ", queue limit {}", config.queue_limit)?;
        }
        if config.expiry != Duration::MAX {
            write!(f, ", expiry {:?}", config.expiry)?;
        }
        if config.queue_policy != QueuePolicy::Fifo {
            write!(f, ", {:?}", config.queue_policy)?;
        }
        if config.overtaking {
            write!(f, ", overtaking")?;
        }
        if config.background_timer {
            write!(f, ", background timer")?;
        }
        Ok(())
    })
}
