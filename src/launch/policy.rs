//! What becomes of a job when a rank fails.

use crate::config::{Variables, parse};
use crate::error::Result;

/// What the launcher does with the other ranks when one fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// Ends them, and exits with the status of the first failure.
    #[default]
    Abort,
    /// Lets them run on, so that they can recover.
    Continue,
    /// Lets them run on, and starts the rank again, as a newcomer for their
    /// [`repair`](crate::Communicator::repair).
    Restart,
}

impl OnFailure {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim().to_ascii_lowercase().as_str() {
            "abort" => Ok(Self::Abort),
            "continue" => Ok(Self::Continue),
            "restart" => Ok(Self::Restart),
            _ => Err("expected abort, continue or restart"),
        }
    }

    pub(crate) fn chosen(variables: &Variables) -> Result<Option<Self>> {
        variables.get("UNISONO_ON_FAILURE", Self::parse)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub on_failure: OnFailure,
    pub max_restarts: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self { on_failure: OnFailure::Abort, max_restarts: 10 }
    }
}

impl Policy {
    pub fn chosen_limit(variables: &Variables) -> Result<Option<usize>> {
        variables.get("UNISONO_MAX_RESTARTS", parse::index)
    }

    /// Lets the environment override the program's choices.
    pub fn with_variables(self, variables: &Variables) -> Result<Self> {
        Ok(Self {
            on_failure: OnFailure::chosen(variables)?.unwrap_or(self.on_failure),
            max_restarts: Self::chosen_limit(variables)?.unwrap_or(self.max_restarts),
        })
    }
}
