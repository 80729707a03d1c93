//! Reading, replaying and planning job histories. All fixtures are synthetic.

mod csv;
mod exports;
mod json;
mod model;
mod plan;
mod replay;
mod support;
mod swf;
mod text;
mod traces;
mod units;
mod xlsx;
