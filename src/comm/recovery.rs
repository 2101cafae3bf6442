//! What ranks can do after a failure: give up, or go on without the dead.

use super::Communicator;
use crate::actor::Abort;
use crate::launch::tether;

impl Communicator {
    /// Ends the whole job, not only this communicator's ranks, with the exit status `code`.
    ///
    /// No destructor runs. This holds under every launcher, and with `--on-failure continue`.
    ///
    /// In [`local`](crate::local) the process lives on: this call unwinds the caller, the other
    /// ranks' operations fail, and `local` returns an error that gives the rank and the code.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// if let Err(error) = std::fs::read("mesh.bin") {
    ///     eprintln!("cannot read mesh.bin: {error}");
    ///     world.abort(2);
    /// }
    /// # world.finalize().await }
    /// ```
    pub fn abort(&self, code: i32) -> ! {
        let endpoint = &self.actor.endpoint;
        let abort = Abort { world_rank: endpoint.rank, code };
        if !endpoint.config.ranks_are_threads && tether::abort(code) {
            abort.exit();
        }
        endpoint.spread(abort);
        endpoint.obey(abort);
        std::panic::resume_unwind(Box::new(abort))
    }
}
