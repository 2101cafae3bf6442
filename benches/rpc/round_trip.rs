//! A round trip of `call` beside one of tonic, between the same two processes, over loopback.
//!
//!     UNISONO_TRANSPORT=tcp cargo bench --manifest-path benches/rpc/Cargo.toml
//!
//! tonic runs without TLS. Each process has a runtime of one thread.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use unisono::{BoxError, Builder};

include!(concat!(env!("OUT_DIR"), "/rpc.Echo.rs"));

#[derive(Clone, prost::Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

struct Echoer;

#[tonic::async_trait]
impl echo_server::Echo for Echoer {
    async fn echo(&self, request: tonic::Request<Text>) -> tonic::Result<tonic::Response<Text>> {
        Ok(tonic::Response::new(request.into_inner()))
    }
}

/// The median time of a call, with `width` of them in flight.
async fn time(
    width: u32,
    text: &str,
    call: impl AsyncFn() -> Result<String, BoxError>,
) -> Result<Duration, BoxError> {
    let mut samples = Vec::new();
    for _ in 0..2000 / width + 50 {
        let began = Instant::now();
        let answers = try_join_all((0..width).map(|_| call())).await?;
        samples.push(began.elapsed() / width);
        assert!(answers.iter().all(|answer| answer == text));
    }
    samples.sort_unstable();
    Ok(samples[samples.len() / 2])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let world = Builder::new().default_ranks(2).init().await?;
    if world.rank() == 1 {
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
        world.send_object(&incoming.local_addr()?.to_string(), 0, 0).await?;
        tokio::spawn(
            Server::builder().serve_with_incoming(echo_server::EchoServer::new(Echoer), incoming),
        );
        world
            .requests::<String, String>(0)
            .try_for_each(async |(text, reply)| reply.send(&text))
            .await?;
    } else if world.rank() == 0 {
        let (address, _) = world.recv_object::<String>(1, 0).await?;
        let client = echo_client::EchoClient::connect(format!("http://{address}")).await?;
        for (len, width) in [(16, 1), (16, 64), (64 << 10, 1)] {
            let text = "x".repeat(len);
            let ours = time(width, &text, async || Ok(world.call(&text, 1, 0).await?)).await?;
            let echo = async || {
                Ok(client.clone().echo(Text { text: text.clone() }).await?.into_inner().text)
            };
            let theirs = time(width, &text, echo).await?;
            let (route, ratio) = (world.route_to(1)?, theirs.div_duration_f64(ours));
            println!(
                "{len} bytes, {width} in flight: {ours:.1?} over {route}, tonic {theirs:.1?}: {ratio:.1} times"
            );
        }
    }
    Ok(world.finalize().await?)
}
