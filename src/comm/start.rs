//! How a typed call becomes a job for the actor.

use super::{Communicator, Request};
use crate::actor::{Command, Flat, Job, Outcome, Session, Work};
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
        mut owner: Owner,
        describe: impl Fn(&mut Owner) -> Result<Call>,
        finish: impl FnOnce(Owner) -> T + Send + 'static,
    ) -> Request<T> {
        let flat = match &describe(&mut owner) {
            Ok(call) if self.forced.is_none() => self.actor.try_flat(call.signature(), call),
            _ => Flat::NotBegun,
        };
        let (begun, failure) = match flat {
            Flat::Done => return Request::done(finish(owner), Algorithm::Flat),
            Flat::Unfinished(begun, failure) => (Some(begun), failure),
            Flat::NotBegun => (None, None),
        };
        // The owner has moved into a ticket by now, so it is described anew.
        let post = |owner: &mut Owner, ticket| {
            let work = match failure.map_or_else(|| describe(owner), Err) {
                Ok(call) if begun.is_some() => Work::Published(call),
                Ok(call) => Work::Call(call.signature(), call),
                Err(error) => Work::Invalid(error),
            };
            let command = Command::Collective(Job { work, forced: self.forced }, ticket);
            match begun {
                Some(begun) => begun.post(command),
                None => self.actor.post(command),
            }
            None
        };
        Request::posted_by(&self.actor, operation, owner, post, |owner, _| Ok(finish(owner)))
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
