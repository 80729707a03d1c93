//! The columns of a table, and the headers under which they are recognized.

use std::str::FromStr;

use strum::{Display, EnumCount, EnumString, VariantArray};

/// A column of a CSV file or a worksheet, or a field of a JSON record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, EnumCount, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Column {
    /// The submit time.
    Submit,
    /// The run time.
    Duration,
    /// The start time.
    Start,
    /// The end time.
    End,
    /// The requested VCores.
    Cores,
    /// `interactive`, `background`, a trigger or an operation name. Other values are errors.
    Kind,
    /// The workspace name.
    Workspace,
    /// Text that identifies the job.
    Id,
    /// The VCores on which the job can start.
    MinCores,
    /// The VCores that the job may have used.
    MaxCores,
    /// The final state, which marks recorded refusals.
    Outcome,
    /// The capacity on which the job ran.
    CapacityId,
    /// The unit of this row's `Duration`.
    DurationUnit,
    /// The usage in CU-seconds, from which the mean VCores are computed.
    CuSeconds,
    /// Like `Kind`, but unknown values are allowed.
    Operation,
    /// Livy's `jobType`.
    JobType,
    /// Livy's `itemType`.
    ItemType,
    /// Livy's `cancellationReason`.
    CancellationReason,
    /// Livy's `driverCores`.
    DriverCores,
    /// Livy's `numExecutors`.
    ExecutorCount,
    /// Livy's `executorCores`.
    ExecutorCores,
    /// Livy's `isDynamicAllocationEnabled`.
    IsDynamic,
    /// Livy's `dynamicAllocationMaxExecutors`.
    MaxExecutors,
    /// Livy's `isHighConcurrency`.
    IsHighConcurrency,
    /// Livy's `sparkApplicationId`.
    ApplicationId,
    /// Livy's `attemptNumber`.
    Attempt,
    /// `Billable` or `Non-billable`, in a Capacity Metrics export.
    BillingType,
    /// `Timepoint CU (s)` in a Capacity Metrics export, read only to detect the decimal mark.
    TimepointCu,
}

impl Column {
    /// Returns the recognized headers in order of precedence, in lower case without punctuation.
    #[rustfmt::skip]
    pub(super) fn get_header_keys(self) -> &'static [&'static str] {
        match self {
            Self::Submit => &[
                "submit", "submitteddatetime", "submittime", "submitted", "submittedat",
                "submittedtime", "submissiontime",
            ],
            Self::Duration => &[
                "duration", "runningdurationvalue", "runningduration", "elapsedraw", "elapsed",
                "elapsedtime", "runtime",
            ],
            Self::Start => &["start", "startdatetime", "starttime", "startedat", "operationstarttime"],
            Self::End => &["end", "enddatetime", "endtime", "endedat", "operationendtime"],
            Self::Cores => &[
                "cores", "vcores", "alloccpus", "ncpus", "reqcpus", "cpus", "millicores", "cpumilli",
            ],
            Self::Kind => &["kind"],
            Self::Workspace => &["workspace", "workspacename", "itemworkspaceid", "workspaceid", "account"],
            Self::Id => &["livyid", "id", "operationid", "jobid", "jobidraw", "runid"],
            Self::MinCores => &["mincores", "coresmin"],
            Self::MaxCores => &["maxcores", "coresmax"],
            Self::Outcome => &["outcome", "state", "status"],
            Self::CapacityId => &["capacityid", "capacityname"],
            Self::DurationUnit => &["durationunit", "runningdurationtimeunit", "durationtimeunit"],
            Self::CuSeconds => &["cuseconds", "totalcus", "cus"],
            Self::Operation => &[
                "operationname", "operation", "trigger", "triggertype", "jobkind", "runkind",
                "runtype", "type",
            ],
            Self::JobType => &["jobtype"],
            Self::ItemType => &["itemtype", "itemkind"],
            Self::CancellationReason => &["cancellationreason"],
            Self::DriverCores => &["drivercores"],
            Self::ExecutorCount => &["numexecutors"],
            Self::ExecutorCores => &["executorcores"],
            Self::IsDynamic => &["isdynamicallocationenabled", "dynamicallocationenabled"],
            Self::MaxExecutors => &["dynamicallocationmaxexecutors"],
            Self::IsHighConcurrency => &["ishighconcurrency"],
            Self::ApplicationId => &["sparkapplicationid"],
            Self::Attempt => &["attemptnumber"],
            Self::BillingType => &["billingtype"],
            Self::TimepointCu => &["timepointcus"],
        }
    }
}

/// Reads `column` from the header `header`. Parses from `NAME=HEADER`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnMapping {
    /// The column.
    pub column: Column,
    /// Its header in the file.
    pub header: String,
}

/// The text is not `NAME=HEADER` with the name of a [`Column`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected NAME=HEADER, where NAME is one of submit, duration, start, end, cores, kind, \
     workspace, id, min_cores, max_cores, outcome, capacity_id, duration_unit, cu_seconds"
)]
pub struct ParseMappingError;

impl FromStr for ColumnMapping {
    type Err = ParseMappingError;

    fn from_str(text: &str) -> Result<Self, ParseMappingError> {
        let (name, header) = text.split_once('=').ok_or(ParseMappingError)?;
        let column = name.trim().parse().map_err(|_| ParseMappingError)?;
        match header.trim() {
            "" => Err(ParseMappingError),
            header => Ok(Self {
                column,
                header: header.to_owned(),
            }),
        }
    }
}
