//! From the search for a job to a working [`World`].

use std::sync::Arc;

use super::World;
use super::generation::{Generation, forced_algorithm};
use super::membership::Membership;
use crate::bootstrap::{Answer, Arrival, Meeting, Order, Search, Site, Visit};
use crate::comm::Communicator;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};

/// The runtime of a rank that is starting or admitting others, or of a rank of `local`.
pub(super) fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::io("start a runtime", error))
}

pub(super) async fn found(meeting: Meeting, config: Config) -> Result<World> {
    let membership = Membership::new(config);
    let Membership { config, .. } = &*membership;
    let forced = forced_algorithm(config.algorithm.as_deref())?;
    let opened = Generation::open(meeting, membership.as_job(), config, forced).await?;
    World::new(membership, opened)
}

/// It gives up as soon as it is `cancelled`, unless it has come so far that it is quicker to finish.
pub(super) async fn arrive(
    search: &Search,
    config: Config,
    cancelled: impl Future,
) -> Result<World> {
    let membership = Membership::new(config.clone());
    let find = async {
        loop {
            match search.arrive(&config).await? {
                Arrival::Founder(meeting) => return Ok(Err(meeting)),
                Arrival::Newcomer(visit) => {
                    if let Some(opened) =
                        search.in_time(follow(*visit, search, &membership)).await?
                    {
                        return Ok::<_, Error>(Ok(opened));
                    }
                }
            }
        }
    };
    let found_it = tokio::select! {
        found = find => found?,
        _ = cancelled => return Err(Error::new(ErrorKind::Startup, "the join was cancelled")),
    };
    match found_it {
        Ok(opened) => World::new(membership, opened),
        Err(meeting) => found(*meeting, config).await,
    }
}

/// How far a newcomer has got with the latest plan.
enum Step {
    Waiting,
    Listening(Box<Site>),
    Connected((Generation, Communicator)),
}

/// Does as the member at the door says. `None` if that member has gone.
async fn follow(
    mut visit: Visit,
    search: &Search,
    membership: &Arc<Membership>,
) -> Result<Option<(Generation, Communicator)>> {
    let (config, mut step, mut interruption) = (&membership.config, Step::Waiting, None);
    loop {
        let order = match interruption.take() {
            Some(order) => order,
            None => visit.next_order().await,
        };
        match (order, std::mem::replace(&mut step, Step::Waiting)) {
            (None, _) => return Ok(None),
            (Some(Order::Refuse(cause)), _) => {
                return Err(Error::new(
                    ErrorKind::Startup,
                    format!("the job refused this process: {cause}"),
                ));
            }
            (Some(Order::Listen(plan, rank)), earlier) => {
                drop(earlier);
                let site = plan.prepare(rank, visit.local_ip(), &search.secret, config)?;
                visit.answer(Answer::Listening(site.address())).await;
                step = Step::Listening(site.into());
            }
            (Some(Order::Connect(addresses)), Step::Listening(site)) => tokio::select! {
                opened = connect(*site, addresses, membership) => match opened {
                    Ok(opened) => {
                        visit.answer(Answer::Connected).await;
                        step = Step::Connected(opened);
                    }
                    Err(error) if error.kind() == ErrorKind::Startup => visit.answer(Answer::Failed).await,
                    Err(error) => return Err(error),
                },
                order = visit.next_order() => interruption = Some(order),
            },
            (Some(Order::Commit), Step::Connected(opened)) => return Ok(Some(opened)),
            (Some(_), _) => {}
        }
    }
}

/// What members and newcomers alike do, once all are listening.
pub(super) async fn connect(
    site: Site,
    addresses: Vec<std::net::SocketAddr>,
    membership: &Arc<Membership>,
) -> Result<(Generation, Communicator)> {
    let (config, forced) = (&membership.config, forced_algorithm(site.plan.forced.as_deref())?);
    Generation::open(site.meet(addresses, config).await?, membership.as_job(), config, forced).await
}
