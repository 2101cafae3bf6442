//! What a rank can tell of its operations: their history, reports of those that wait, and traces.

mod findings;
mod history;
mod inquiry;
pub(crate) mod overdue;
pub(crate) mod pending;
mod report;
mod status;
mod timeline;
mod trace;

pub(crate) use findings::{Answers, Roster};
pub(crate) use history::History;
pub(crate) use inquiry::{Inquiries, TIME_TO_ANSWER};
pub(crate) use overdue::{Ages, warn};
pub(crate) use status::RankStatus;
pub(crate) use timeline::{Event, Recorder};
pub(crate) use trace::Trace;
