//! One timeline of all ranks, in the Trace Event format that Perfetto reads: a process for each
//! rank, and a thread for each row. Events go to the file as they come.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::message::TraceEvent;
use crate::error::{Error, Result};

pub(super) struct Timeline {
    path: PathBuf,
    /// The first error ends the writing, and is kept for [`Self::finish`].
    file: io::Result<BufWriter<File>>,
    separator: &'static str,
    /// Times count from here, since a JSON number cannot hold nanoseconds since 1970.
    origin_unix_nanos: u128,
    /// Each track's rows, as when the row's last event ended and the row's id. A viewer cannot show
    /// overlapping events in one row, so a track has as many as it had operations in flight.
    rows: HashMap<(usize, String), BTreeSet<(u64, usize)>>,
    last_id: usize,
}

impl Timeline {
    pub fn create(path: &Path, titles: impl Iterator<Item = String>) -> Result<Self> {
        let mut file =
            BufWriter::new(File::create(path).map_err(|error| cannot_write(path, error))?);
        let opened = file.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#);
        let mut timeline = Self {
            path: path.into(),
            file: opened.map(|()| file),
            separator: "\n",
            origin_unix_nanos: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos(),
            rows: HashMap::new(),
            last_id: 0,
        };
        for (rank, title) in titles.enumerate() {
            let process = process_id(rank);
            timeline.write(&json!({
                "ph": "M",
                "name": "process_name",
                "pid": process,
                "args": {"name": title},
            }));
            // A thread that has a process's id would be taken for its main thread.
            timeline.last_id = process;
        }
        Ok(timeline)
    }

    pub fn record(&mut self, rank: usize, events: &[TraceEvent]) {
        for event in events {
            let row = self.row_for(rank, event);
            // A host whose clock is behind would give negative times, which Perfetto drops.
            let start = u128::from(event.start_unix_nanos).saturating_sub(self.origin_unix_nanos);
            self.write(&json!({
                "ph": "X",
                "name": event.name,
                "pid": process_id(rank),
                "tid": row,
                "ts": start as f64 / 1e3,
                "dur": event.nanos as f64 / 1e3,
                "args": {"detail": event.detail},
            }));
        }
    }

    fn row_for(&mut self, rank: usize, event: &TraceEvent) -> usize {
        let rows = self.rows.entry((rank, event.track.clone())).or_default();
        let free = rows.range(..=(event.start_unix_nanos, usize::MAX)).next_back().copied();
        let reused = free.and_then(|free| rows.take(&free)).map(|(_, row)| row);
        let row = reused.unwrap_or(self.last_id + 1);
        rows.insert((event.start_unix_nanos.saturating_add(event.nanos), row));
        if reused.is_none() {
            self.last_id = row;
            self.write(&json!({
                "ph": "M",
                "name": "thread_name",
                "pid": process_id(rank),
                "tid": row,
                "args": {"name": event.track},
            }));
        }
        row
    }

    fn write(&mut self, event: &Value) {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        if let Ok(file) = &mut self.file
            && let Err(error) = write!(file, "{separator}{event}")
        {
            self.file = Err(error);
        }
    }

    pub fn finish(self) -> Result<()> {
        let finished = self.file.and_then(|mut file| {
            file.write_all(b"\n]}\n")?;
            file.flush()
        });
        finished.map_err(|error| cannot_write(&self.path, error))
    }
}

/// Process 0 is the kernel's idle task to a trace viewer.
fn process_id(rank: usize) -> usize {
    rank + 1
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::io(&format!("write the trace to {}", path.display()), error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_operations_get_rows_of_their_own_and_text_stays_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut timeline = Timeline::create(file.path(), ["rank 0".into()].into_iter()).unwrap();
        let (origin, name) = (timeline.origin_unix_nanos as u64, "\"}],\n\\");
        let event = |(start, nanos)| TraceEvent {
            name: name.into(),
            track: "world".into(),
            start_unix_nanos: origin + start,
            nanos,
            detail: String::new(),
        };
        timeline.record(0, &[(1000, 2000), (2000, 2500), (3000, 1000)].map(event));
        timeline.finish().unwrap();

        let trace: Value = serde_json::from_reader(file).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let spans: Vec<_> = events
            .filter(|event| event["name"] == name)
            .map(|event| json!([event["tid"], event["ts"], event["dur"]]))
            .collect();
        assert_eq!(json!(spans), json!([[2, 1.0, 2.0], [3, 2.0, 2.5], [2, 3.0, 1.0]]));
    }
}
