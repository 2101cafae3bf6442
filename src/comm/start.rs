//! How a typed call becomes a job for the actor.

use super::{Communicator, Request};
use crate::actor::{Command, Job, Outcome, Session, Work};
use crate::collective::{Algorithm, Call};
use crate::error::Result;

impl Communicator {
    /// Starts the call that `describe` makes of `owner`, which stays in place and untouched for as
    /// long as the call's regions and reducer are in use. An error from `describe` fails the
    /// communicator, since the other ranks are in this call too.
    #[inline(always)]
    pub(crate) fn start_call<Owner: Send + 'static, T>(
        &self,
        operation: &'static str,
        owner: Owner,
        describe: impl FnOnce(&mut Owner) -> Result<Call>,
        finish: impl FnOnce(Owner) -> T + Send + 'static,
    ) -> Request<T> {
        let command = |owner: &mut Owner, ticket| {
            let work = match describe(owner) {
                Ok(call) => Work::Call(call.signature(), call),
                Err(error) => Work::Invalid(error),
            };
            Command::Collective(Job { work, forced: self.forced }, ticket)
        };
        Request::start(&self.actor, operation, owner, command, |owner, _| Ok(finish(owner)))
    }

    /// Starts an operation made of several calls. When its turn comes, the script that `describe`
    /// made of `owner` runs them on its [`Session`], and yields a value and the algorithm to report.
    /// An error from either fails the communicator; one from `finish` does not.
    pub(crate) fn start_script<Owner: Send + 'static, Script, Steps, Value: Send + 'static, T>(
        &self,
        operation: &'static str,
        owner: Owner,
        describe: impl FnOnce(&mut Owner) -> Result<Script>,
        finish: impl FnOnce(Owner, Value) -> Result<T> + Send + 'static,
    ) -> Request<T>
    where
        Script: FnOnce(Session) -> Steps + Send + 'static,
        Steps: Future<Output = Result<(Value, Algorithm)>> + 'static,
    {
        let command = |owner: &mut Owner, ticket| {
            let work = describe(owner).map_or_else(Work::Invalid, |script| {
                Work::Script(Box::new(|session| {
                    Box::pin(async {
                        let (value, algorithm) = script(session).await?;
                        Ok(Outcome::Value(Box::new(value), Some(algorithm)))
                    })
                }))
            });
            Command::Collective(Job { work, forced: self.forced }, ticket)
        };
        Request::start(&self.actor, operation, owner, command, |owner, outcome| {
            finish(owner, outcome.into_value())
        })
    }
}
